// Command archive measures a proxy with an S3 archive beside one without, and how fast
// it fills a gap. It prints the tables of docs/performance.md.
package main

import (
	"github.com/walproxy/walproxy/internal/testing/benchkit"
)

var rounds = benchkit.Rounds(5)

func main() {
	wanted := benchkit.Parse("catchup", "commit", "gap")
	if wanted("catchup") {
		benchkit.Run(catchUp)
	}
	if wanted("commit") {
		benchkit.Run(commitLatency)
	}
	if wanted("gap") {
		benchkit.Run(fillGap)
	}
}
