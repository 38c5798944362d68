package patroni

import (
	"context"
	"net/http"
)

// Config is Patroni's dynamic configuration, or a patch to it. Its numbers are json.Number.
type Config map[string]any

// Config returns the dynamic configuration as some member last saw it, which may be one loop_wait old.
func (c *Client) Config(ctx context.Context) (Config, error) {
	return askAny(ctx, c, c.settings.URLs, c.configAt)
}

func (c *Client) configAt(ctx context.Context, url string) (Config, error) {
	var dynamic Config
	err := c.call(ctx, http.MethodGet, url, "/config", nil, &dynamic)
	return dynamic, err
}

// Get returns the value under a path of keys, or nil.
func (c Config) Get(path ...string) any {
	var value any = map[string]any(c)
	for _, key := range path {
		section, _ := value.(map[string]any)
		value = section[key]
	}
	return value
}

// SynchronousMode reports that Patroni itself writes synchronous_standby_names.
func (c Config) SynchronousMode() bool {
	mode := c.Get("synchronous_mode")
	return isOn(mode) || mode == "quorum"
}
