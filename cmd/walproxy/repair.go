package main

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/walproxy/walproxy/internal/config"
	"github.com/walproxy/walproxy/proxy"
)

func repairCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "repair",
		Short:   "Check a stopped proxy's data_dir, and mend it without deleting anything",
		Args:    cobra.NoArgs,
		Example: "  walproxy repair --config /etc/walproxy/walproxy.yaml",
	}
	path := configFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		file, err := config.LoadRun(*path)
		if err != nil {
			return err
		}
		server, err := proxy.New(*path)
		if err != nil {
			return err
		}
		if err := becomeOwnerOf(file.DataDir); err != nil {
			return fmt.Errorf("data_dir: %w", err)
		}
		return server.Repair(command.Context(), command.OutOrStdout())
	}
	return command
}

// becomeOwnerOf gives up root for the user that the proxy runs as. New files
// then belong to that user, and a file that it cannot read is noticed now.
func becomeOwnerOf(dataDir string) error {
	info, err := os.Stat(filepath.Join(dataDir, "wal")) // a mount point may belong to someone else
	if err != nil {
		info, err = os.Stat(dataDir)
	}
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	groups := []int{int(owner.Gid)}
	if account, err := user.LookupId(fmt.Sprint(owner.Uid)); err == nil {
		ids, _ := account.GroupIds() // the directory's own group is nearly always enough
		for _, id := range ids {
			if gid, err := strconv.Atoi(id); err == nil {
				groups = append(groups, gid)
			}
		}
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(owner.Gid)); err != nil {
		return err
	}
	return syscall.Setuid(int(owner.Uid))
}
