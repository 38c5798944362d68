package slots

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/wal"
)

// repairSlot keeps all WAL on behalf of slots that a damaged file may have lost.
const repairSlot = "walproxy_repair"

// storedName finds record.Name in a file that is no longer valid JSON.
var storedName = regexp.MustCompile(`"name":"([a-z0-9_]{1,63})"`)

// MendFile replaces a damaged file. It trusts nothing in it but names, and
// those only as far as they do no harm: each keeps all WAL from oldest on.
func MendFile(dir disk.FS, oldest wal.LSN, with buffer.RepairOptions) error {
	damage := disk.ReadRecord(dir, slotsFile, new([]record))
	if !disk.IsDamage(damage) {
		return damage
	}
	content, err := disk.ReadFile(dir, slotsFile)
	if err != nil && !disk.IsDamage(err) {
		return err
	}
	names := []string{repairSlot}
	for _, match := range storedName.FindAllSubmatch(content, -1) {
		names = append(names, string(match[1]))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	records := make([]record, len(names))
	for i, name := range names {
		records[i] = record{Name: name, Restart: oldest}
	}
	with.Report(damage, fmt.Sprintf(
		"These slots now keep all WAL from %s, and hold back no vacuum until their clients connect: %s. "+
			"Create any that are missing, and once every standby has caught up, run `walproxy slot drop %s`.",
		oldest, strings.Join(names, ", "), repairSlot))
	if err := with.Aside.Copy(slotsFile); err != nil {
		return err
	}
	return disk.WriteRecord(dir, slotsFile, records)
}

// SetFileAside is for a directory that has no log left: a new log starts with no slots.
func SetFileAside(aside *disk.Aside) error { return aside.Move(slotsFile) }
