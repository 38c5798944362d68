package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/walproxy/walproxy/internal/archive"
	"github.com/walproxy/walproxy/internal/config"
)

// PostgreSQL takes any status up to 125 for a missing file: a standby asks again, and any other recovery ends
// and promotes. A higher status or a signal stops it. The shell has 126 to 192 for its own failures and for signals.
const (
	restoreMissing = 1
	restoreLater   = 75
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
		Args:    cobra.ExactArgs(2),
	}
	path := configFlag(command)
	systemID := command.Flags().Uint64("system-id", 0,
		"the `number` for %{system_id} in the prefix, if not that of the data directory")
	standby := command.Flags().Bool("standby", false,
		fmt.Sprintf("exit %d after a failure, so that a standby stays up and asks again", restoreLater))
	command.RunE = func(command *cobra.Command, args []string) error {
		fault := restoreFault
		if *standby && !inTargetedRecovery() {
			fault = restoreLater
			debug.SetTraceback("single") // a crash exits 2 again
		}
		switch err := restore(command.Context(), *path, *systemID, args[0], args[1]); {
		case err == nil:
			return nil
		case errors.Is(err, archive.ErrNotFound):
			return exitError{restoreMissing, err}
		default:
			return exitError{fault, err}
		}
	}
	return command
}

// inTargetedRecovery guards a standby's backup, which brings its restore_command along. The lack of
// standby.signal would not do: a promotion removes that before it asks for its last history file.
func inTargetedRecovery() bool {
	_, recovery := os.Stat("recovery.signal")
	_, standby := os.Stat("standby.signal")
	return recovery == nil && standby != nil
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

// meantAsRestore also knows a restore_command whose subcommand is mistyped or out of place, by PostgreSQL's %p.
func meantAsRestore(root *cobra.Command, args []string) bool {
	command, _, _ := root.Find(args) // root itself, if there is none
	isTarget := func(arg string) bool { return filepath.Dir(arg) == "pg_wal" && strings.Contains(arg, "/RECOVERY") }
	return command.Name() == "restore" || slices.ContainsFunc(args, isTarget)
}

// executeRestore keeps a crash or a mistake in the command line from passing for a missing file.
func executeRestore(root *cobra.Command) error {
	// The runtime exits 2 after a panic, a fatal error or a signal such as SIGQUIT. This makes it raise SIGABRT.
	debug.SetTraceback("crash")
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // a core would put the keys in the data directory
	command, err := root.ExecuteC()
	if err == nil && command.Flags().Changed("help") && command.Flags().NArg() > 0 {
		err = errors.New("nothing was restored, because of --help")
	}
	if err == nil || errors.As(err, new(exitError)) {
		return err
	}
	return exitError{restoreFault, err}
}
