package test

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/testing/testbed"
)

// A surface is what a binary shows to operators and their scripts, one fact a
// line. Its keys name the files in surfaceDir, which hold the release's.
type surface map[string][]string

const surfaceDir = "testdata/released"

func (s surface) add(list, format string, args ...any) {
	if line := fmt.Sprintf(format, args...); !slices.Contains(s[list], line) {
		s[list] = append(s[list], line)
	}
}

var surfaceLists = []string{"commands.txt", "config.txt", "console.txt", "metrics.txt", "status.txt"}

func releasedList(bed *testbed.Bed, list string) []string {
	bed.Helper()
	return strings.Split(strings.TrimSpace(string(readFile(bed, surfaceDir, list))), "\n")
}

func TestNothingReleasedIsGone(t *testing.T) {
	bed := parallelBed(t)
	shown := surfaceOf(bed, bed.Walproxy())
	for _, list := range surfaceLists {
		for _, line := range releasedList(bed, list) {
			if !slices.Contains(shown[list], line) {
				t.Errorf("%s/%s: this is gone: %s", surfaceDir, list, line)
			}
		}
	}
}

func surfaceOf(bed *testbed.Bed, binary string) surface {
	bed.Helper()
	s := surface{}
	s.addCommands(bed, binary)
	s.addConfigKeys(bed, binary)

	primary, proxy, admins := startEverything(bed, binary)
	for daemon, admin := range admins {
		body, err := (&testbed.Proxy{Admin: admin}).Get("/status")
		bed.Must(err)
		var document any
		bed.Must(json.Unmarshal([]byte(body), &document))
		s.addFields(daemon+" ", document)
		s.addMetrics(daemon, bed.ScrapeText(admin))
	}
	s.addDefaults(bed, proxy)
	s.addConsole(bed, primary, proxy)
	return s
}

// startEverything runs each daemon in a state that leaves no field or metric
// out, and returns their admin addresses by subcommand.
func startEverything(bed *testbed.Bed, binary string) (*testbed.Postgres, *testbed.Proxy, map[string]testbed.Port) {
	bed.Helper()
	primary, proxy := proxyAfterLossyPromotion(bed, testbed.Binary(binary), testbed.SetAll(testbed.Settings{
		"archive.command": "false", "buffer.max_size": "4MB",
	}))
	primary.WriteWAL(8)
	gap := proxy.WaitForArchive("a gap", func(s testbed.ArchiveStatus) bool { return len(s.Gaps) > 0 }).Gaps[0]
	primary.Set("wal_keep_size", 0) // or the gap would be filled from there
	removeOldWAL(bed, primary, gap.To.LSN-mb)

	admins := map[string]testbed.Port{"run": proxy.Admin, "tap": bed.ReservePort(), "prefetch": bed.ReservePort()}
	tap := bed.Tap("tap", primary, testbed.Binary(binary), testbed.Set("admin.listen", admins["tap"].Addr()))
	proxy.Settings["upstream.tap"] = tap.Addr()
	proxy.Settings["archive.command"] = "true"
	proxy.Settings["buffer.max_size"] = "1GB"
	proxy.Restart()
	proxy.WaitFor("the tap", isTapping)
	proxy.ArchiveAll(primary)
	bed.Connect(proxy).Row("CREATE_REPLICATION_SLOT idle PHYSICAL RESERVE_WAL")

	standby := bed.Standby("standby", proxy)
	replayEverything(standby, primary)
	proxy.WaitFor("the standby's report", func(s testbed.Status) bool { return s.Client("standby").Replay.LSN > 0 })
	prefetch := bed.Daemon("prefetch", "prefetch", testbed.Binary(binary), testbed.SetAll(testbed.Settings{
		"pgdata": standby.DataDir, "conninfo": standby.SuperuserConninfo(), "admin.listen": admins["prefetch"].Addr(),
	}))

	for name, daemon := range map[string]*testbed.Daemon{"run": proxy.Daemon, "tap": tap.Daemon, "prefetch": prefetch} {
		admin := testbed.Proxy{Daemon: daemon, Admin: admins[name]}
		bed.Eventually(name+" to be ready", func() error {
			_, err := admin.Get("/readyz")
			return err
		})
		daemon.Reload()
	}
	return primary, proxy, admins
}

// proxyAfterLossyPromotion returns a primary on timeline 2, and a proxy that
// has followed it there and set commits aside.
func proxyAfterLossyPromotion(bed *testbed.Bed, opts ...testbed.Option) (*testbed.Postgres, *testbed.Proxy) {
	bed.Helper()
	first := bed.Primary("first", smallSegments)
	link := bed.Link(first, 0)
	heir := bed.Standby("heir", link, keepWAL)
	proxy := bed.Proxy("proxy", first, append(opts, handoverAdmin, followsAnyOf(first, heir))...)
	first.WriteWAL(2)
	replayEverything(heir, first)
	link.Cut()
	waitForMark(bed, proxy, first) // it commits, and the heir never hears of that
	first.Kill()
	heir.Promote()
	proxy.WaitFor("the loss", func(s testbed.Status) bool {
		return s.Timeline == 2 && s.LostCommits > 0 && isStreaming(s)
	})
	return heir, proxy
}

var (
	helpSubcommands = regexp.MustCompile(`(?s)Commands:\n(.*?)\n\n`)
	helpFlag        = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \w+)?  `)
)

// addCommands reads the help of a command, and of all those below it.
func (s surface) addCommands(bed *testbed.Bed, binary string, words ...string) {
	bed.Helper()
	command := strings.Join(append([]string{"walproxy"}, words...), " ")
	s.add("commands.txt", "%s", command)
	help := bed.Run(binary, slices.Concat(words, []string{"--help"})...)
	_, flags, _ := strings.Cut(help, "Flags:\n")
	for _, flag := range helpFlag.FindAllStringSubmatch(flags, -1) {
		value := ""
		if flag[3] != "" {
			value = " VALUE"
		}
		for _, spelling := range strings.Fields(flag[1] + " " + flag[2]) {
			s.add("commands.txt", "%s %s%s", command, spelling, value)
		}
	}
	for _, section := range helpSubcommands.FindAllStringSubmatch(help, -1) {
		for line := range strings.Lines(section[1]) {
			s.addCommands(bed, binary, slices.Concat(words, strings.Fields(line)[:1])...)
		}
	}
}

func (s surface) addConfigKeys(bed *testbed.Bed, binary string) {
	bed.Helper()
	nobody := bed.ReservePort()
	listen := bed.ReservePort().Addr()
	for subcommand, least := range map[string]testbed.Settings{
		"run": {
			"listen": listen, "users": testbed.Users(),
			"data_dir": bed.Path("unused"), "upstream.conninfo": testbed.Conninfo(nobody),
		},
		"tap":      {"listen": listen, "users": testbed.Users(), "wal_dir": bed.Path("unused")},
		"prefetch": {"pgdata": bed.Path("unused"), "conninfo": testbed.Conninfo(nobody)},
	} {
		daemon := bed.Daemon("keys-of-"+subcommand, subcommand, testbed.Binary(binary), testbed.Stopped())
		for sections := []string{""}; len(sections) > 0; sections = sections[1:] {
			for _, key := range keysBelow(bed, daemon, subcommand, least, sections[0]) {
				s.add("config.txt", "%s %s", subcommand, key)
				if !strings.Contains(key, "[]") {
					sections = append(sections, key+".")
				}
			}
		}
	}
}

var knownKeys = regexp.MustCompile(`unknown key; the keys here are ([\w, ]+)`)

// keysBelow puts an unknown key in a section of a good file, because the
// refusal lists the known ones. A key that takes a plain value has none.
func keysBelow(
	bed *testbed.Bed, daemon *testbed.Daemon, subcommand string, good testbed.Settings, prefix string,
) []string {
	bed.Helper()
	const unknown = "zzzzzzzzzzzz"
	daemon.Settings = maps.Clone(good)
	if prefix == "users." {
		prefix = "users[]."
		daemon.Settings["users"] = testbed.Users(testbed.Settings{unknown: 1})
	} else {
		delete(daemon.Settings, strings.TrimSuffix(prefix, "."))
		daemon.Settings[prefix+unknown] = 1
	}
	daemon.WriteConfig()
	_, err := daemon.CLI(subcommand)
	requireFailure(bed, err, "unknown key|expected a single value|expected a list")
	var keys []string
	if listed := knownKeys.FindStringSubmatch(err.Error()); listed != nil {
		for key := range strings.SplitSeq(listed[1], ", ") {
			keys = append(keys, prefix+key)
		}
	}
	return keys
}

func (s surface) addDefaults(bed *testbed.Bed, proxy *testbed.Proxy) {
	bed.Helper()
	for _, row := range consoleRows(bed, proxy, "SHOW CONFIG") {
		if row["default"] != "" {
			s.add("config.txt", "run %s defaults to %s", row["key"], row["default"])
		}
		if row["reloadable"] == "t" {
			s.add("config.txt", "run %s reloads", row["key"])
		}
	}
}

// consoleRows runs a console command, and returns its rows by column name.
func consoleRows(bed *testbed.Bed, proxy *testbed.Proxy, command string) (rows []map[string]string) {
	bed.Helper()
	text := bed.Run("psql", "-X", "--csv", "--command", command, testbed.Conninfo(proxy, "dbname=walproxy"))
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	bed.Must(err)
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, column := range records[0] {
			row[column] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// addFields notes the path, as jq spells it, and the type of all that is in a JSON value.
func (s surface) addFields(path string, value any) {
	kind := "null"
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			s.addFields(path+"."+name, field)
		}
		return
	case []any:
		for _, element := range value {
			if _, isObject := element.(map[string]any); isObject {
				s.addFields(path+"[]", element)
			}
		}
		kind = "array"
	case string:
		kind = "string"
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	}
	s.add("status.txt", "%s %s", path, kind)
}

var (
	// Two of Go's own metrics stand for their collectors. The rest vary with Go's version.
	metricType   = regexp.MustCompile(`(?m)^# TYPE (walproxy_\w+|go_goroutines|process_cpu_seconds_total) (\w+)$`)
	metricSeries = regexp.MustCompile(`(?m)^(walproxy_\w+)\{(.*)\}`)
	metricLabel  = regexp.MustCompile(`(\w+)="[^"]*"`)
	// The values of other labels depend on what the daemon has met.
	fixedLabels = []string{"le", "position", "reason", "source", "stage", "state"}
)

func (s surface) addMetrics(daemon, scraped string) {
	for _, metric := range metricType.FindAllStringSubmatch(scraped, -1) {
		s.add("metrics.txt", "%s %s %s", daemon, metric[1], metric[2])
	}
	for _, series := range metricSeries.FindAllStringSubmatch(scraped, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(series[2], -1) {
			fact := label[1]
			if slices.Contains(fixedLabels, label[1]) {
				fact = label[0]
			}
			s.add("metrics.txt", "%s %s{%s}", daemon, series[1], fact)
		}
	}
}

var consoleKeywords = regexp.MustCompile(`^[A-Z]+( [A-Z]+)*`)

// addConsole runs every console command, and notes its columns with the OIDs of their types, and its tag.
func (s surface) addConsole(bed *testbed.Bed, primary *testbed.Postgres, proxy *testbed.Proxy) {
	bed.Helper()
	for _, row := range consoleRows(bed, proxy, "SHOW HELP") {
		s.add("console.txt", "%s is in the help", consoleKeywords.FindString(row["command"]))
	}
	console := bed.Connect(proxy, "dbname=walproxy", "replication=false")
	run := func(command string, arguments ...any) {
		bed.Helper()
		reply := console.Ask("%s %s", command, fmt.Sprintln(arguments...))
		if reply.Error != nil || reply.Closed {
			bed.Fatalf("%s: %s", command, reply)
		}
		for _, message := range reply.Shape {
			if columns, found := strings.CutPrefix(message, "RowDescription"); found {
				for column := range strings.FieldsSeq(columns) {
					s.add("console.txt", "%s has the column %s", command, column)
				}
			} else if tag, found := strings.CutPrefix(message, "CommandComplete "); found {
				s.add("console.txt", "%s has the tag %s", command, tag)
			}
		}
	}
	for _, view := range []string{"CLIENTS", "CONFIG", "FENCE", "HELP", "IO", "SLOTS", "STATUS", "UPSTREAM"} {
		run("SHOW " + view)
	}
	run("RELOAD")
	caughtUp := proxy.CatchUp(primary)
	run("CREATE SLOT", "placed", caughtUp.Oldest)
	run("ADVANCE SLOT", "placed", caughtUp.Confirmed)
	run("CREATE SLOT", "made")
	run("ADVANCE SLOT", "made")
	run("IMPORT SLOT", "made", "0/0", 0, 0)
	run("DROP SLOT", "made")
	run("DISCONNECT", "standby")
	run("DIGEST", caughtUp.Oldest, caughtUp.Confirmed)
	run("FENCE", caughtUp.Timeline)
	run("RELEASE", "standby", proxy.Status().Received)
	run("RESUME", "FORCE")
	run("RESUME")
}
