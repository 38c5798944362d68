package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/patroni"
	"github.com/walproxy/walproxy/internal/report"
	"github.com/walproxy/walproxy/internal/slotimport"
)

func slotExample(arguments string) string {
	return "  walproxy slot " + arguments + " --config /etc/walproxy/walproxy.yaml"
}

func slotCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "slot", Short: "Manage a running proxy's replication slots", Example: slotExample("list"),
		// So that a mistyped verb is an error, and the one reported.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		Args:               cobra.NoArgs,
		RunE:               func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(slotListCommand(), slotImportCommand(),
		slotChangeCommand("CREATE SLOT", &cobra.Command{
			Use: "create NAME [LSN]", Short: "Make a slot that keeps WAL from LSN, or from the current segment",
			Example: slotExample("create standby1"), Args: cobra.RangeArgs(1, 2),
		}),
		slotChangeCommand("ADVANCE SLOT", &cobra.Command{
			Use: "advance NAME [LSN]", Short: "Move an idle slot forward to LSN, or to the end of confirmed WAL",
			Example: slotExample("advance standby1 16/B374D848"), Args: cobra.RangeArgs(1, 2),
		}),
		slotChangeCommand("DROP SLOT", &cobra.Command{
			Use: "drop NAME", Short: "Remove an idle slot",
			Example: slotExample("drop standby1"), Args: cobra.ExactArgs(1),
		}))
	return command
}

func slotListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the slots", Example: slotExample("list"), Args: cobra.NoArgs}
	target := consoleFlags(command)
	asJSON := command.Flags().Bool("json", false, "print them as /status does")
	command.RunE = func(command *cobra.Command, _ []string) error {
		doc, _, err := target.status(command.Context())
		if err != nil {
			return err
		}
		if !*asJSON {
			fmt.Print(report.Slots(doc.Slots, time.Now()))
			return nil
		}
		encoder := json.NewEncoder(command.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(doc.Slots)
	}
	return command
}

// slotChangeCommand makes command pass its arguments to a console command.
func slotChangeCommand(keywords string, command *cobra.Command) *cobra.Command {
	target := consoleFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		var arguments []any
		for _, arg := range args {
			arguments = append(arguments, arg)
		}
		rows, err := target.run(command.Context(), keywords, arguments...)
		switch {
		case err != nil:
		case len(rows) == 0:
			fmt.Printf("slot %s is gone\n", args[0])
		default:
			fmt.Printf("slot %s keeps WAL from %s\n", args[0], rows[0]["restart_lsn"])
		}
		return err
	}
	return command
}

func slotImportCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "import [NAME...]", Short: "Copy the primary's physical slots, with their positions and holds on vacuum",
		Long: "Copy the primary's physical slots, or the named ones, with their positions and holds on vacuum.\n" +
			"It changes nothing on the primary, never makes a slot keep less, and is safe to repeat.",
		Example: slotExample("import") + "\n" +
			slotExample("import standby1 --conninfo 'host=db1 user=postgres'"),
	}
	target := consoleFlags(command)
	conninfo := command.Flags().String("conninfo", "",
		"a `conninfo` for SQL on the primary, as any role (default upstream.conninfo)")
	command.RunE = func(command *cobra.Command, names []string) error {
		if *conninfo != "" {
			primary := connstring.Conninfo(*conninfo)
			if primary.Target().NeedsPrimary() { // which is honoured
				warnOf("--conninfo", primary.Warnings())
			} else {
				warnOf("--conninfo", primary.WarningsForEachHost())
			}
			return importSlots(command.Context(), target, primary, names)
		}
		if target.config == "" {
			return errors.New("with --proxy, --conninfo must say how to reach the primary")
		}
		file, err := config.LoadRun(target.config)
		if err != nil {
			return err
		}
		hosts, err := patroni.Hosts(command.Context(), file)
		if len(hosts) == 0 {
			return err
		}
		return importSlots(command.Context(), target, connstring.Conninfo(file.Upstream.Conninfo).ForAll(hosts), names)
	}
	return command
}

func importSlots(ctx context.Context, target *consoleTarget, primary connstring.Conninfo, names []string) error {
	client, err := target.dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	proxy, _, err := client.Status(ctx)
	if err != nil {
		return err
	}
	if !proxy.Ready {
		return fmt.Errorf("the proxy has not reached its upstream yet: %s", proxy.Upstream.Error)
	}
	slots, err := slotimport.Read(ctx, primary, proxy)
	if err == nil {
		slots, err = slotimport.Choose(slots, names)
	}
	if err != nil {
		return err
	}
	rows := [][]string{{"SLOT", "RESTART", "XMIN", "CATALOG XMIN", "OUTCOME"}}
	for _, slot := range slots {
		note, failure := slotimport.Import(ctx, client, proxy, slot)
		rows = append(rows, []string{
			slot.Name, report.UnlessZero(slot.Restart),
			report.UnlessZero(slot.Xmin), report.UnlessZero(slot.CatalogXmin), note,
		})
		err = errors.Join(err, failure)
	}
	fmt.Print(report.Table(rows))
	return err
}
