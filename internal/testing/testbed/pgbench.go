package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Pgbench runs pgbench against the server, and returns its report.
func (s *Postgres) Pgbench(args ...string) string {
	s.bed.Helper()
	return s.bed.Run("pgbench", append(args, s.SuperuserConninfo())...)
}

// StartLoad keeps committing Insert, at a total rate per second, until the
// returned process is killed or its connection breaks.
func (s *Postgres) StartLoad(name string, clients, rate int) *Process {
	s.bed.Helper()
	return s.bed.Spawn(name, []string{
		"pgbench", "--no-vacuum", "--time=86400", "--file", s.bed.WriteFile(name+".sql", Insert),
		fmt.Sprint("--client=", clients), fmt.Sprint("--rate=", rate), s.SuperuserConninfo(),
	})
}

// A Measurement is the outcome of one pgbench run.
type Measurement struct {
	Duration  time.Duration
	Latencies []time.Duration // of every transaction, ascending
}

// TPS returns transactions per second.
func (m Measurement) TPS() float64 { return float64(len(m.Latencies)) / m.Duration.Seconds() }

// Percentile returns the latency that this percentage of transactions kept within.
// The lowest are unreliable: on a busy machine pgbench logs a few as zero.
func (m Measurement) Percentile(percent float64) time.Duration {
	return m.Latencies[int(float64(len(m.Latencies)-1)*percent/100)]
}

// Measure runs a pgbench script for some seconds, and times each transaction.
func (s *Postgres) Measure(script string, clients, seconds int, args ...string) Measurement {
	b := s.bed
	b.Helper()
	dir := b.Mkdir(s.Name + "-pgbench")
	defer func() { b.Must(os.RemoveAll(dir)) }()
	s.Pgbench(append([]string{
		"--no-vacuum", "--protocol=prepared", "--file", b.WriteFile(filepath.Join(dir, "script.sql"), script),
		fmt.Sprint("--client=", clients), fmt.Sprint("--time=", seconds),
		"--log", "--log-prefix", filepath.Join(dir, "log"),
	}, args...)...)

	m := Measurement{Duration: time.Duration(seconds) * time.Second}
	logs, err := filepath.Glob(filepath.Join(dir, "log.*"))
	b.Must(err)
	for _, path := range logs {
		log, err := os.ReadFile(path)
		b.Must(err)
		for line := range strings.Lines(string(log)) {
			microseconds, err := strconv.Atoi(strings.Fields(line)[2])
			b.Must(err)
			m.Latencies = append(m.Latencies, time.Duration(microseconds)*time.Microsecond)
		}
	}
	if len(m.Latencies) == 0 {
		b.Fatalf("pgbench finished no transaction on %s", s.Name)
	}
	slices.Sort(m.Latencies)
	return m
}
