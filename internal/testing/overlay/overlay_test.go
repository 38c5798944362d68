package overlay

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func writeProgram(t *testing.T) (root string) {
	root = t.TempDir()
	const source = `package main; func main() { print("red ", "green ", "green") }`
	if err := os.WriteFile(filepath.Join(root, "main.go"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestTheBuildHasEveryEdit(t *testing.T) {
	root := writeProgram(t)
	flag, err := Write(root, t.TempDir(), Edit{"main.go", "red", "blue"}, Edit{"main.go", "green ", "grey "})
	if err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("go", "run", flag, filepath.Join(root, "main.go")).CombinedOutput()
	if string(output) != "blue grey green" || err != nil {
		t.Fatalf("got %q, %v", output, err)
	}
}

func TestAnEditMustApplyExactlyOnce(t *testing.T) {
	for _, old := range []string{"yellow", "green"} {
		if _, err := Write(writeProgram(t), t.TempDir(), Edit{"main.go", old, "blue"}); err == nil {
			t.Errorf("an edit of %q passed", old)
		}
	}
}
