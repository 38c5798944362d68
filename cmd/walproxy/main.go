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
	if err := rootCommand().Execute(); err != nil {
		exit := exitError{1, err}
		if errors.As(err, &exit); exit.cause != nil {
			fmt.Fprintln(os.Stderr, "walproxy:", exit.cause)
		}
		os.Exit(exit.status)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "walproxy",
		Short: "A PostgreSQL physical-replication proxy",
		Example: `  walproxy check --config /etc/walproxy/walproxy.yaml
  walproxy run --config /etc/walproxy/walproxy.yaml`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("walproxy {{.Version}}\n")
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
	})
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  walproxy version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("walproxy", version) },
	})
	for _, subcommand := range subcommands {
		root.AddCommand(subcommand())
	}
	addBuiltins(root)
	return root
}

// addBuiltins adds cobra's own commands early, to give them examples.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  walproxy help check"
		case "completion":
			command.Example = "  source <(walproxy completion bash)"
			for _, shell := range command.Commands() {
				shell.Example = fmt.Sprintf("  walproxy completion %s > walproxy.%[1]s", shell.Name())
			}
		}
	}
}

// configFlag adds the required --config flag.
func configFlag(command *cobra.Command) *string {
	path := command.Flags().StringP("config", "c", "", "the YAML configuration `file`")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("config"), command.MarkFlagFilename("config", "yaml", "yml")))
	return path
}
