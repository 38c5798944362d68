package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func printedBy(t *testing.T, args ...string) string {
	t.Helper()
	var output strings.Builder
	root := rootCommand()
	root.SetOut(&output)
	root.SetErr(&output)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		t.Fatalf("walproxy %s: %v", strings.Join(args, " "), err)
	}
	return output.String()
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	longFlag := regexp.MustCompile(` --([a-z-]+)`)
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		path := command.CommandPath()
		_, examples, _ := strings.Cut(printedBy(t, append(strings.Fields(path)[1:], "--help")...), "\nExamples:\n")
		examples, _, _ = strings.Cut(examples, "\nFlags:")
		if command.Example == "" || !strings.Contains(examples, path) {
			t.Errorf("%s --help has no example of itself", path)
		}
		if !command.HasSubCommands() {
			for _, flag := range longFlag.FindAllStringSubmatch(command.Example, -1) {
				if command.Flag(flag[1]) == nil {
					t.Errorf("the example of %s uses --%s, which it lacks", path, flag[1])
				}
			}
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(rootCommand())
}

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	completions := map[string]string{"che": "check\t", "run --con": "--config\t", "run --config ": "yaml\n"}
	for typed, want := range completions {
		got := printedBy(t, append([]string{cobra.ShellCompRequestCmd}, strings.Split(typed, " ")...)...)
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q is completed with %q", typed, got)
		}
	}
}
