package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/daemon"
	"github.com/walproxy/walproxy/internal/prefetch"
	"github.com/walproxy/walproxy/internal/tap"
	"github.com/walproxy/walproxy/proxy"
)

func runCommand() *cobra.Command {
	command := daemonCommand("run", "Follow a primary and serve its WAL to standbys", "walproxy.yaml", proxy.New)
	command.PreRun = func(*cobra.Command, []string) { raiseProcs() }
	return command
}

func tapCommand() *cobra.Command {
	return daemonCommand("tap", "Ship WAL from the primary's host before it is flushed", "tap.yaml", tap.New)
}

func prefetchCommand() *cobra.Command {
	const short = "Fetch the pages that a standby is about to replay"
	return daemonCommand("prefetch", short, "prefetch.yaml", prefetch.New)
}

// server is a long-running subcommand.
type server interface {
	Run(context.Context) error
	// Reload logs its own outcome. It may be called before, during and after Run.
	Reload() error
}

func daemonCommand[D server](name, short, file string, open func(configPath string) (D, error)) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		Example: "  walproxy " + name + " --config /etc/walproxy/" + file,
	}
	path := configFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		// Caught before the file is read, and acted on after, so that no edit is missed.
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		d, err := open(*path)
		if err == nil {
			go reloadOn(hangups, d)
			err = d.Run(ctx)
		}
		if err != nil { // in the log's format, so that whatever collects it sees the cause
			logger, _ := daemon.NewLogger(config.Log{})
			logger.Error("cannot run", zap.Error(err))
			return exitError{status: 1}
		}
		return nil
	}
	return command
}

func reloadOn(hangups <-chan os.Signal, d server) {
	for range hangups {
		_ = d.Reload() // logged, and no reason to stop
	}
}
