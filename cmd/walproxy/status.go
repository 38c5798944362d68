package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/report"
)

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "status", Short: "Show a running proxy's upstream, clients and slots", Args: cobra.NoArgs,
		Example: "  walproxy status --config /etc/walproxy/walproxy.yaml\n" +
			"  walproxy status --proxy 'host=proxy1 port=5433 user=admin' --watch",
	}
	target := consoleFlags(command)
	asJSON := command.Flags().Bool("json", false, "print the document that /status serves; with --watch, one a line")
	watch := command.Flags().BoolP("watch", "w", false, "repeat until interrupted")
	interval := command.Flags().Duration("interval", 2*time.Second, "how often --watch repeats")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *interval <= 0 {
			return errors.New("--interval must be more than zero")
		}
		read := target.freshStatus
		if *watch { // the proxy's own surveys will do, however short the interval
			read = target.status
		}
		render := func(ctx context.Context) (string, error) {
			doc, text, err := read(ctx)
			switch {
			case err != nil:
				return "", err
			case *asJSON && *watch:
				var line bytes.Buffer
				err = json.Compact(&line, []byte(text))
				return line.String() + "\n", err
			case *asJSON:
				return text + "\n", nil
			}
			return report.Status(doc, time.Now()), nil
		}
		if *watch {
			watchStatus(command.Context(), *interval, !*asJSON, render)
			return nil
		}
		text, err := render(command.Context())
		fmt.Print(text)
		return err
	}
	return command
}

// watchStatus goes on through errors, so that it can watch a restart.
func watchStatus(
	ctx context.Context, interval time.Duration, framed bool, render func(context.Context) (string, error),
) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	frame := "\n"
	if out, err := os.Stdout.Stat(); err == nil && out.Mode()&os.ModeCharDevice != 0 {
		frame = "\x1b[H\x1b[2J" // clears the terminal
	}
	ticks := time.Tick(interval)
	for {
		text, err := render(ctx)
		if ctx.Err() != nil {
			return
		}
		if framed {
			text = frame + time.Now().Format(time.DateTime) + "\n\n" + text
		}
		fmt.Print(text)
		if err != nil {
			fmt.Fprintln(os.Stderr, "walproxy:", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
