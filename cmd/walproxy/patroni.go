package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/patroni"
)

const attachExample = "  walproxy patroni attach --config /etc/walproxy/walproxy.yaml --dry-run"

func patroniCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "patroni",
		Short:   "Put a Patroni cluster behind the proxies, or take it out again",
		Example: attachExample,
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return errors.New("say `patroni attach` or `patroni detach`") },
	}
	command.AddCommand(attachCommand(), detachCommand())
	return command
}

func attachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "attach",
		Short: "Make commits wait for the proxies, and every promotion run a handover",
		Long: `Check the proxies and the members, and then change Patroni's dynamic configuration:
first the pre_promote hook, and once every member has that, synchronous_standby_names.

It is safe to interrupt and to repeat. Repeat it after a change to the group.`,
		Example: attachExample,
		Args:    cobra.NoArgs,
	}
	path := configFlag(command)
	options := patroni.Options{Progress: os.Stdout}
	flags := command.Flags()
	standby := flags.String("standby", "", "the `conninfo` with which each member reaches its own server, "+
		"as a superuser (default: as before, or the user postgres on the local socket)")
	flags.StringVar(&options.Program, "program", "",
		"the `path` of walproxy on the members (default: as before, or that of this program)")
	flags.BoolVar(&options.DryRun, "dry-run", false, "check, and show what would change")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		options.File, err = config.LoadRun(*path)
		if err != nil {
			return err
		}
		options.Standby = connstring.Conninfo(*standby)
		if *standby != "" {
			warnOf("--standby", options.Standby.WarningsForEachHost())
		}
		return patroni.Attach(command.Context(), options)
	}
	return command
}

func detachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "detach",
		Short: "Restore what attach replaced, even with every proxy down",
		Long: `Let commits return without the proxies, and then remove the pre_promote hook.
From then on a failover can lose commits, as it could before attach.

It is safe to interrupt and to repeat. A file with only the patroni section will do.`,
		Example: "  walproxy patroni detach --config /etc/walproxy/walproxy.yaml",
		Args:    cobra.NoArgs,
	}
	path := configFlag(command)
	options := patroni.Options{Progress: os.Stdout}
	flags := command.Flags()
	flags.String("standby", "", "ignored, so that detach takes the `conninfo` that attach was given")
	flags.BoolVar(&options.DryRun, "dry-run", false, "show what would change")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		options.File, err = config.LoadAtLeastPatroni(*path)
		if err != nil {
			return err
		}
		return patroni.Detach(command.Context(), options)
	}
	return command
}
