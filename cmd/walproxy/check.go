package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/check"
)

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Test a configuration against the live cluster, and say what to fix",
		Long: `Test the configuration of a proxy or a tap against this host and the live cluster.
A file with only an archive section is tested against its store.

It changes nothing, and works whether or not the proxy is running. Run it as the
user that runs walproxy. The exit status is 1 if it finds an error, and 0 if it
finds only warnings.`,
		Example: "  sudo -u walproxy walproxy check --config /etc/walproxy/walproxy.yaml",
		Args:    cobra.NoArgs,
	}
	path := configFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		report, err := check.Run(command.Context(), *path)
		if err != nil {
			return err
		}
		fmt.Print(report)
		if report.Failed() {
			return exitError{status: 1}
		}
		return nil
	}
	return command
}
