package settings_test

import (
	"testing"

	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

func TestARefusedFileChangesNothing(t *testing.T) {
	f := fixture.New(t)
	changes := 0
	f.Settings.OnChange(func() { changes++ })
	f.Reload("synchronous_standby_names: a")
	before := f.Settings.Get()

	bad := *before.Run
	bad.SynchronousStandbyNames = "ANY ("
	if err := f.Settings.Apply(&bad); err == nil {
		t.Error("a bad rule was taken")
	}
	if f.Settings.Get() != before || !before.Rule.Names("a") || changes != 1 {
		t.Errorf("after %d changes the rule is %s", changes, f.Settings.Get().Rule)
	}
}
