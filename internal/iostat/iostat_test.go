package iostat

import (
	"testing"
	"time"
)

func TestSampledTimesStandForEveryOperation(t *testing.T) {
	const operations = 10 * sampleOneIn
	for _, quick := range []bool{true, false} {
		var table Table
		timed := 0
		for range operations {
			table.cells[Writer][Write].quick.Store(quick)
			timer := table.Start(Writer, Write)
			timer.began -= time.Hour // dwarfs the time that really passes
			timer.Stop(100)
			timed += min(1, int(timer.weight))
		}
		row := table.Rows()[0]
		if row.Count != operations || row.Bytes != 100*operations || int(row.Seconds/3600) != operations ||
			(timed < operations) != quick {
			t.Errorf("quick %v: timed %d operations and got %+v", quick, timed, row)
		}
	}
}

func TestHitRateCountsOnlyClients(t *testing.T) {
	var table Table
	table.Add(Client, MemoryRead, 300, 0)
	table.Add(Client, FileRead, 100, time.Second)
	table.Add(Archiver, FileRead, 1000, time.Second)
	if rate := table.HitRate(); rate != 0.75 {
		t.Errorf("got %g", rate)
	}
}
