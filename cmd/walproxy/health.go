package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/health"
	"github.com/walproxy/walproxy/internal/report"
	"github.com/walproxy/walproxy/internal/status"
)

var healthStatuses = map[string]int{
	status.Sound: 0, status.Degraded: 1, status.Hanging: 2, status.Unprotected: 2, status.Unknown: 3,
}

func healthCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "health",
		Short: "Say whether commits are safe, and show the whole group",
		Long: `Ask every server and proxy of the group, and give a verdict. It changes nothing, and
works while this proxy is down. Run it as the user that runs walproxy.

The exit status is 0 if the group is sound, 1 if it is degraded, 2 if commits hang
or do not wait for it, and 3 if that cannot be told.`,
		Example: "  sudo -u walproxy walproxy health --config /etc/walproxy/walproxy.yaml",
		Args: func(command *cobra.Command, arguments []string) error {
			if err := cobra.NoArgs(command, arguments); err != nil {
				return asUnknown(err)
			}
			return asUnknown(command.ValidateRequiredFlags())
		},
	}
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return asUnknown(command.Root().FlagErrorFunc()(command, err))
	})
	path := configFlag(command)
	asJSON := command.Flags().Bool("json", false, "print the health object of /status, with every standby")
	command.RunE = func(command *cobra.Command, _ []string) error {
		verdict, err := printHealth(command.Context(), *path, *asJSON)
		if err != nil || verdict == status.Sound {
			return asUnknown(err)
		}
		return exitError{status: healthStatuses[verdict]}
	}
	return command
}

// asUnknown keeps a failure of the command itself from passing for a degraded group.
func asUnknown(err error) error {
	if err == nil {
		return nil
	}
	return exitError{status: healthStatuses[status.Unknown], cause: err}
}

func printHealth(ctx context.Context, path string, asJSON bool) (verdict string, err error) {
	file, err := config.LoadRun(path)
	if err != nil {
		return "", err
	}
	facts, err := health.Look(ctx, file)
	if err != nil {
		return "", err
	}
	group := health.Judge(facts)
	if !asJSON {
		fmt.Print(report.Health(group, facts.Standbys()))
		return group.Verdict, nil
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return group.Verdict, encoder.Encode(struct {
		status.Health
		Standbys []status.Standby `json:"standbys"`
	}{group, facts.Standbys()})
}
