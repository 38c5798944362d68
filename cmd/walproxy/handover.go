package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/handover"
)

func handoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "handover",
		Short: "Give a standby every acknowledged commit, before it is promoted",
		Long: `Fence the proxies, so that the old primary can commit nothing more through them,
and give one standby all the WAL that they hold. Promote it if the exit status is 0.

It is safe to interrupt and to repeat. The proxies stay fenced until they see the
promotion, or until "walproxy resume".`,
		Example: `  walproxy handover --config /etc/walproxy/walproxy.yaml --standby "host=db2 user=postgres"
  walproxy handover --proxy "host=proxy1 port=5433 user=admin" --standby "host=db2 user=postgres" --dry-run`,
		Args: cobra.NoArgs,
	}
	options := handover.Options{Progress: os.Stdout}
	flags := command.Flags()
	proxies := flags.StringArray("proxy", nil,
		"a proxy's `conninfo`, with an admin user and an address that the standby can reach too; "+
			"repeat it for each proxy")
	path := flags.StringP("config", "c", "", "a configuration `file` whose group.conninfo names the proxies")
	standby := flags.String("standby", "", "the standby's `conninfo`, with a superuser")
	flags.IntVar(&options.Need, "need", 0,
		"how many proxies must be fenced (default: what the standby's synchronous_standby_names needs, or all)")
	flags.BoolVar(&options.DryRun, "dry-run", false, "only check that a handover could go ahead, and change nothing")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "when to give up")
	flags.BoolVar(&options.AllowDataLoss, "allow-data-loss", false,
		"go on although proxies are missing or their WAL conflicts")
	command.MarkFlagsOneRequired("config", "proxy")
	cobra.CheckErr(command.MarkFlagFilename("config", "yaml", "yml"))
	cobra.CheckErr(command.MarkFlagRequired("standby"))
	command.RunE = func(command *cobra.Command, _ []string) error {
		var err error
		options.Proxies, err = namedProxies(*path, *proxies)
		if err != nil {
			return err
		}
		if flags.Changed("need") && options.Need == 0 {
			return fmt.Errorf("--need is 0, and must be between 1 and the %d proxies named", len(options.Proxies))
		}
		// Every way of being told to go must leave time to restore the standby's settings.
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		defer stop()
		signal.Ignore(syscall.SIGPIPE)
		options.Standby = connstring.Conninfo(*standby)
		for _, proxy := range options.Proxies {
			warnOf("a proxy's conninfo", proxy.WarningsForEachHost())
		}
		warnOf("--standby", options.Standby.WarningsForEachHost())
		return handover.Run(ctx, options)
	}
	return command
}

// namedProxies are those of a file's group, if there is a file, and then any more.
func namedProxies(configPath string, more []string) (proxies []connstring.Conninfo, err error) {
	if configPath != "" {
		group, err := config.LoadGroup(configPath)
		if err != nil {
			return nil, err
		}
		proxies, err = group.Members()
		if err != nil {
			return nil, err
		}
	}
	for _, conninfo := range more {
		proxies = append(proxies, connstring.Conninfo(conninfo))
	}
	return proxies, nil
}

func joinCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "join",
		Short: "End a learner's wait or, with --force, set aside a log that cannot go on",
		Long: `A proxy with a new data_dir acknowledges nothing until it knows of every handover,
and counts in none until it has caught up. This ends that wait on your word: that
its upstream is the true primary, and that no commit rests on its lost disk alone.

With --force, a proxy that cannot continue its WAL moves that to data_dir/set-aside
and starts a new log: for another cluster, as after pg_upgrade, another history, or
a gap that nobody can fill. It deletes nothing, and refuses a log that can go on.`,
		Example: "  walproxy join --config /etc/walproxy/walproxy.yaml",
		Args:    cobra.NoArgs,
	}
	target := consoleFlags(command)
	force := command.Flags().Bool("force", false, "set aside a log that cannot go on, and start a new one")
	command.RunE = func(command *cobra.Command, _ []string) error {
		words := "JOIN"
		if *force {
			words += " FORCE"
		}
		return target.printOutcome(command.Context(), words)
	}
	return command
}

func resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume",
		Short: "Let a fenced or halted proxy follow its upstream again",
		Long: `Lift the fence of a handover that was not followed by a promotion. If the handover
released WAL to a standby, the upstream must first confirm that WAL.`,
		Example: "  walproxy resume --config /etc/walproxy/walproxy.yaml",
		Args:    cobra.NoArgs,
	}
	target := consoleFlags(command)
	force := command.Flags().Bool("force", false,
		"accept the commits that were lost; "+
			"otherwise drop released WAL, and forget promotions that it has seen but not followed")
	command.RunE = func(command *cobra.Command, _ []string) error {
		words := "RESUME"
		if *force {
			words += " FORCE"
		}
		return target.printOutcome(command.Context(), words)
	}
	return command
}
