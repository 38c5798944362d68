// Command walproxy is a PostgreSQL physical-replication proxy.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the build.
var version = "devel"

func subcommands() []*cobra.Command {
	return []*cobra.Command{
		outliveReader(runCommand()),
		outliveReader(tapCommand()),
		outliveReader(prefetchCommand()),
		checkCommand(),
		statusCommand(),
		healthCommand(),
		slotCommand(),
		outliveReader(handoverCommand()),
		resumeCommand(),
		joinCommand(),
		outliveReader(patroniCommand()),
		outliveReader(repairCommand()),
		restoreCommand(),
		versionCommand(),
	}
}

// outliveReader is for commands that must not die halfway because nobody reads their output any more.
// SIGPIPE is caught, since the programs that they start would inherit an ignored signal.
func outliveReader(command *cobra.Command) *cobra.Command {
	command.PersistentPreRun = func(*cobra.Command, []string) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	return command
}

// exitError ends the program with a status. Its cause, if any, has not been reported yet.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }

func main() {
	err := execute(rootCommand())
	if err == nil {
		return
	}
	var exit exitError
	if !errors.As(err, &exit) {
		exit = exitError{status: 1, cause: err}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "walproxy:", exit.cause)
	}
	os.Exit(exit.status)
}

func execute(root *cobra.Command) error {
	if meantAsRestore(root, os.Args[1:]) {
		return executeRestore(root)
	}
	return root.Execute()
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
	root.AddCommand(subcommands()...)
	addBuiltins(root)
	return root
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  walproxy version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("walproxy", version) },
	}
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
	cobra.CheckErr(command.MarkFlagRequired("config"))
	cobra.CheckErr(command.MarkFlagFilename("config", "yaml", "yml"))
	return path
}
