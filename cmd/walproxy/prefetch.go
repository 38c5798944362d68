package main

import (
	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/prefetch"
)

func init() {
	subcommands = append(subcommands, func() *cobra.Command {
		return daemonCommand("prefetch", "Fetch the pages that a standby is about to replay", "prefetch.yaml", prefetch.New)
	})
}
