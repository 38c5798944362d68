// Command archive measures a proxy with an S3 archive beside one without, and
// prints the tables of docs/performance.md.
package main

import (
	"github.com/walproxy/walproxy/internal/testing/benchkit"
)

var rounds = benchkit.Rounds(5)

func main() {
	wanted := benchkit.Parse("catchup", "commit")
	if wanted("catchup") {
		benchkit.Run(catchUp)
	}
	if wanted("commit") {
		benchkit.Run(commitLatency)
	}
}
