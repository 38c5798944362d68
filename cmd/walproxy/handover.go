package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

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
		Example: `  walproxy handover --proxy "host=proxy1 port=5433 user=admin" --standby "host=db2 user=postgres"`,
		Args:    cobra.NoArgs,
	}
	options := handover.Options{Progress: os.Stdout}
	flags := command.Flags()
	proxies := flags.StringArray("proxy", nil,
		"a proxy's `conninfo`, with an admin user and an address that the standby can reach too; "+
			"repeat it for each proxy")
	standby := flags.String("standby", "", "the standby's `conninfo`, with a superuser")
	flags.IntVar(&options.Need, "need", 0, "how many proxies must be fenced: N-k+1 under ANY k of N (default all)")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "when to give up")
	flags.BoolVar(&options.AllowDataLoss, "allow-data-loss", false,
		"go on although proxies are missing or their WAL conflicts")
	cobra.CheckErr(command.MarkFlagRequired("proxy"))
	cobra.CheckErr(command.MarkFlagRequired("standby"))
	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.Changed("need") && options.Need == 0 {
			return fmt.Errorf("--need is 0, and must be between 1 and the %d proxies named", len(*proxies))
		}
		// Every way of being told to go must leave time to restore the standby's settings.
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		defer stop()
		signal.Ignore(syscall.SIGPIPE)
		options.Standby = connstring.Conninfo(*standby)
		for _, conninfo := range *proxies {
			options.Proxies = append(options.Proxies, connstring.Conninfo(conninfo))
		}
		return handover.Run(ctx, options)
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
		"accept the lost commits that halted the proxy; "+
			"otherwise drop released WAL, and forget promotions that it has seen but not followed")
	command.RunE = func(command *cobra.Command, _ []string) error {
		words := "RESUME"
		if *force {
			words += " FORCE"
		}
		rows, err := target.run(command.Context(), words)
		for _, row := range rows {
			fmt.Println(row["outcome"])
		}
		return err
	}
	return command
}
