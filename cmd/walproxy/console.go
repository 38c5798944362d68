package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/status"
)

const (
	// consoleTimeout bounds a login to the console.
	consoleTimeout = 10 * time.Second
	// statusTimeout leaves the proxy time to wait for silent hosts.
	statusTimeout = 15 * time.Second
)

// consoleTarget is the running proxy that a subcommand talks to.
type consoleTarget struct{ config, proxy string }

// consoleFlags adds --config and --proxy, of which a user must give one.
func consoleFlags(command *cobra.Command) *consoleTarget {
	target := new(consoleTarget)
	configs := command.Flags().StringArrayP("config", "c", nil,
		"the proxy's configuration `file`, to reach it through the socket in its data_dir")
	proxies := command.Flags().StringArray("proxy", nil,
		"a `conninfo` with an admin user, to reach the proxy over the network")
	command.MarkFlagsOneRequired("config", "proxy")
	command.MarkFlagsMutuallyExclusive("config", "proxy")
	cobra.CheckErr(command.MarkFlagFilename("config", "yaml", "yml"))
	command.PreRunE = func(*cobra.Command, []string) error {
		if len(*configs) > 1 || len(*proxies) > 1 {
			return fmt.Errorf("`%s` takes one proxy at a time; `walproxy health` shows a whole group",
				command.CommandPath())
		}
		target.config = strings.Join(*configs, "")
		target.proxy = strings.Join(*proxies, "")
		return nil
	}
	return target
}

// dial opens the proxy's console.
func (t *consoleTarget) dial(ctx context.Context) (*consoleclient.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, consoleTimeout)
	defer cancel()
	if t.proxy != "" {
		warnOf("--proxy", connstring.Conninfo(t.proxy).WarningsForEachHost())
		return consoleclient.Dial(ctx, connstring.Conninfo(t.proxy))
	}
	dir, err := config.LoadDataDir(t.config)
	if err != nil {
		return nil, err
	}
	return consoleclient.DialLocal(ctx, dir)
}

// run sends one console command over a connection of its own.
func (t *consoleTarget) run(ctx context.Context, command string, arguments ...any) ([]consoleclient.Row, error) {
	client, err := t.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Run(ctx, command, arguments...)
}

// status returns the proxy's status, and the JSON that it came as.
func (t *consoleTarget) status(ctx context.Context) (status.Proxy, string, error) {
	return t.readStatus(ctx, (*consoleclient.Client).Status)
}

// freshStatus is status once the proxy has asked its group anew.
func (t *consoleTarget) freshStatus(ctx context.Context) (status.Proxy, string, error) {
	return t.readStatus(ctx, (*consoleclient.Client).FreshStatus)
}

func (t *consoleTarget) readStatus(
	ctx context.Context, read func(*consoleclient.Client, context.Context) (status.Proxy, string, error),
) (status.Proxy, string, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	client, err := t.dial(ctx)
	if err != nil {
		return status.Proxy{}, "", err
	}
	defer client.Close()
	return read(client, ctx)
}

// printOutcome runs a console command that says what it has done.
func (t *consoleTarget) printOutcome(ctx context.Context, command string) error {
	rows, err := t.run(ctx, command)
	for _, row := range rows {
		fmt.Println(row["outcome"])
	}
	return err
}
