// Command walproxy is a PostgreSQL physical-replication proxy.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// version is set by the build.
var version = "devel"

// subcommands are added to by each file that defines one.
var subcommands []func() *cobra.Command

// exitError ends the program with a status. Its cause, if any, has not been reported yet.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }

func main() {
	root := &cobra.Command{
		Use:           "walproxy",
		Short:         "A PostgreSQL physical-replication proxy",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  walproxy version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("walproxy", version) },
	})
	for _, subcommand := range subcommands {
		root.AddCommand(subcommand())
	}
	if err := root.Execute(); err != nil {
		exit := exitError{1, err}
		if errors.As(err, &exit); exit.cause != nil {
			fmt.Fprintln(os.Stderr, "walproxy:", exit.cause)
		}
		os.Exit(exit.status)
	}
}

// configFlag adds the required --config flag.
func configFlag(command *cobra.Command) *string {
	path := command.Flags().StringP("config", "c", "", "the YAML configuration `file`")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("config"), command.MarkFlagFilename("config", "yaml", "yml")))
	return path
}
