package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
)

// PostgreSQL takes any status up to 125 for the end of WAL, and may promote.
// Above that it stops. The shell has 126 to 192 for its own failures and for signals.
const (
	restoreMissing = 1
	restoreFault   = 200
)

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "restore NAME PATH", Short: "Fetch a WAL file from the S3 archive, for restore_command",
		Long: fmt.Sprintf("Fetch a WAL file from the S3 archive, for restore_command.\n\n"+
			"Exits %d if the archive does not have the file, "+
			"and %d after any other failure, which stops recovery.",
			restoreMissing, restoreFault),
		Example: "  walproxy restore %f %p --config /etc/walproxy/restore.yaml",
		// A mistyped command must stop recovery too. Cobra's own checks would exit 1.
		Args: func(command *cobra.Command, args []string) error {
			return restoreFailure(errors.Join(cobra.ExactArgs(2)(command, args), command.ValidateRequiredFlags()))
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return restoreFailure(err) })
	path := configFlag(command)
	systemID := command.Flags().Uint64("system-id", 0,
		"the `number` for %{system_id} in the prefix, if not that of the data directory")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		defer func() { // a panic would exit 2
			if cause := recover(); cause != nil {
				err = restoreFailure(fmt.Errorf("panic: %v", cause))
			}
		}()
		return restoreFailure(restore(command.Context(), *path, *systemID, args[0], args[1]))
	}
	return command
}

// restore leaves SIGTERM to kill the process, which PostgreSQL reads as its own shutdown.
func restore(ctx context.Context, configPath string, systemID uint64, name, path string) error {
	settings, err := config.LoadS3(configPath)
	if err != nil {
		return err
	}
	store, err := archive.NewStore(settings)
	if err != nil {
		return err
	}
	err = store.For(systemID).Restore(ctx, name, path)
	if errors.Is(err, archive.ErrWhichCluster) {
		return fmt.Errorf("%w: run this in the data directory, or give --system-id", err)
	}
	return err
}

func restoreFailure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, archive.ErrNotFound):
		return exitError{restoreMissing, err}
	}
	return exitError{restoreFault, err}
}
