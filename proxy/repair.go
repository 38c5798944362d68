package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/disk"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/wal"
)

// repairSlot keeps all WAL on behalf of slots that a damaged file may have lost.
const repairSlot = "walproxy_repair"

var storedSlotName = regexp.MustCompile(`"name":"([a-z0-9_]{1,63})"`)

type repairer struct {
	*Server
	out     io.Writer
	aside   *disk.Aside
	damaged int
}

// Repair checks the whole data directory, mends what would stop Run, and
// describes both on out. It deletes nothing. Call it instead of Run.
func (s *Server) Repair(ctx context.Context, out io.Writer) error {
	lock, err := s.dir.Lock()
	if err != nil {
		return fmt.Errorf("stop the proxy first: %w", err)
	}
	defer lock.Close()
	r := &repairer{Server: s, out: out, aside: disk.NewAside(s.dir, "set-aside", "repair")}
	summary, err := r.run(ctx)
	if dir, names := r.aside.Kept(); len(names) > 0 {
		fmt.Fprintf(out, "Kept as they were in %s: %s\n", dir, strings.Join(names, ", "))
	}
	if err != nil {
		return err
	}
	if r.damaged == 0 {
		fmt.Fprintln(out, "Found no damage.")
	}
	fmt.Fprintln(out, summary)
	return nil
}

func (r *repairer) run(ctx context.Context) (summary string, err error) {
	options := r.logOptions()
	options.Logger = zap.NewNop()
	state, err := buffer.Repair(options, buffer.RepairOptions{
		Aside: r.aside, Report: r.report,
		FetchHistory: func(timeline uint32) []byte { return r.fetchHistory(ctx, timeline) },
	})
	if errors.Is(err, buffer.ErrEmpty) { // a new log starts with no slots
		return "There is no log in " + string(r.dir) + ". The proxy will start a new one.", r.aside.Move(slotsFile)
	}
	if err != nil {
		return "", err
	}
	summary = fmt.Sprintf("The proxy can start. Timeline %d has WAL from %s, confirmed up to %s and held up to %s.",
		state.Timeline, state.Oldest, state.Confirmed, state.Received)
	return summary, errors.Join(r.mendSlots(state.Oldest), r.mendCluster())
}

func (r *repairer) report(damage error, outcome string) {
	r.damaged++
	fmt.Fprintf(r.out, "%v\n  %s\n", damage, outcome)
}

// fetchHistory asks each upstream host in turn. One that cannot answer is only a source less.
func (r *repairer) fetchHistory(ctx context.Context, timeline uint32) []byte {
	file := r.settings.Load()
	for _, host := range file.hosts {
		ctx, cancel := context.WithTimeout(ctx, file.Upstream.Timeout)
		var content []byte
		if conn, err := pgclient.Dial(ctx, file.conninfo(), host, map[string]string{"application_name": "walproxy repair"}); err == nil {
			content, _ = conn.HistoryFile(ctx, timeline)
			conn.Close()
		}
		cancel()
		if content != nil {
			return content
		}
	}
	return nil
}

// mendSlots trusts nothing in a damaged file but names, and those only as far as they do no harm.
func (r *repairer) mendSlots(oldest lsn) error {
	damage := newSlotTable(r.dir, r.clock).load()
	if !disk.IsDamage(damage) {
		return damage
	}
	content, err := disk.ReadFile(r.dir, slotsFile)
	if err != nil && !disk.IsDamage(err) {
		return err
	}
	names := []string{repairSlot}
	for _, match := range storedSlotName.FindAllSubmatch(content, -1) {
		names = append(names, string(match[1]))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	slots := make([]slot, len(names))
	for i, name := range names {
		slots[i] = slot{Name: name, Restart: oldest}
	}
	r.report(damage, fmt.Sprintf("These slots now keep all WAL from %s, and hold back no vacuum until their clients connect: %s. "+
		"Create any that are missing, and once every standby has caught up, run `walproxy slot drop %s`.",
		oldest, strings.Join(names, ", "), repairSlot))
	return r.replaceRecord(slotsFile, slots)
}

// mendCluster guesses from the WAL what clients must be told, so that they can be served with the upstream gone.
func (r *repairer) mendCluster() error {
	damage := disk.ReadRecord(r.dir, clusterFile, new(cluster))
	if !disk.IsDamage(damage) {
		return damage
	}
	layout, version := r.describeWAL()
	if version == 0 {
		r.report(damage, "Clients must wait until the proxy has reached its upstream again.")
		return r.aside.Move(clusterFile)
	}
	r.report(damage, "Rebuilt it from the WAL. The upstream's own settings replace it once that is reached.")
	return r.replaceRecord(clusterFile, cluster{Settings: map[string]string{
		"server_version": fmt.Sprint(version, ".0"), "server_version_num": strconv.Itoa(version * 10000),
		"wal_segment_size": config.Size(layout.SegmentSize).String(), "wal_block_size": strconv.FormatInt(layout.PageSize, 10),
		"server_encoding": "UTF8", "integer_datetimes": "on", "TimeZone": "UTC", "data_directory_mode": "0700", "wal_level": "replica",
	}})
}

// describeWAL reads the first segment header that makes sense. The version is zero if none does.
func (r *repairer) describeWAL() (wal.Layout, int) {
	names, _ := r.dir.List("wal") // the log has just been opened
	header := make([]byte, wal.LongHeaderSize)
	for _, name := range names {
		file, err := r.dir.Open("wal/"+name, disk.Read)
		if err != nil {
			continue
		}
		n, _ := file.ReadAt(header, 0)
		file.Close()
		if layout, err := wal.ReadLayout(header[:n]); err == nil && wal.MajorVersion(header) != 0 {
			return layout, wal.MajorVersion(header)
		}
	}
	return wal.Layout{}, 0
}

func (r *repairer) replaceRecord(name string, value any) error {
	if err := r.aside.Copy(name); err != nil {
		return err
	}
	return disk.WriteRecord(r.dir, name, value)
}
