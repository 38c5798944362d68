package patroni

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"
)

const defaultLoopWait = 10 * time.Second

// Config is Patroni's dynamic configuration, or a patch to it. Its numbers are json.Number.
type Config map[string]any

// Config returns the dynamic configuration.
func (c *Client) Config(ctx context.Context) (Config, error) {
	return askAny(ctx, c.settings.URLs, func(ctx context.Context, url string) (Config, error) {
		seen, err := c.look(ctx, url)
		return seen.config, err
	})
}

// sight is the cluster as one of its members sees it.
type sight struct {
	url     string
	cluster Cluster
	config  Config
}

// look asks for the members first, because that makes Patroni read the DCS. It answers /config from memory.
func (c *Client) look(ctx context.Context, url string) (sight, error) {
	cluster, err := c.clusterAt(ctx, url)
	if err != nil {
		return sight{}, err
	}
	seen := sight{url: url, cluster: cluster}
	err = c.call(ctx, http.MethodGet, url, "/config", nil, &seen.config)
	return seen, err
}

func (c *Client) patch(ctx context.Context, url string, patch Config) error {
	return c.call(ctx, http.MethodPatch, url, "/config", patch, new(Config))
}

// touch sends a patch that changes nothing. That tries the login, and makes the member read the DCS at once.
func (c *Client) touch(ctx context.Context, url string) error {
	return c.patch(ctx, url, Config{"walproxy_nothing": nil})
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
	return isOn(c.Get("synchronous_mode")) || strings.EqualFold(c.text("synchronous_mode"), "quorum")
}

// A key is a path with slashes, since the names of parameters may have dots.
type key string

func (k key) path() []string { return strings.Split(string(k), "/") }

// split returns the section that holds a key, which is "" at the top, and the key's name in it.
func (k key) split() (section key, name string) {
	i := strings.LastIndex(string(k), "/")
	return k[:max(0, i)], string(k[i+1:])
}

func (k key) String() string { return strings.Join(k.path(), ".") }

func (c Config) at(k key) any {
	if k == "" {
		return c.Get()
	}
	return c.Get(k.path()...)
}

// text is empty for a key that is not set.
func (c Config) text(k key) string {
	if c.at(k) == nil {
		return ""
	}
	return fmt.Sprint(c.at(k))
}

// put sets a key, or with nil removes it. It returns the sections that it had to make, outermost first.
func (c Config) put(k key, value any) (made []key) {
	parent, name := k.split()
	section, exists := c.at(parent).(map[string]any)
	if value == nil {
		delete(section, name)
		return nil
	}
	if !exists {
		section = map[string]any{}
		made = append(c.put(parent, section), parent)
	}
	section[name] = value
	return made
}

func (c Config) loopWait() time.Duration {
	wait, err := time.ParseDuration(c.text("loop_wait") + "s")
	if err != nil {
		return defaultLoopWait
	}
	return wait
}

// convert copies between a Config's values and Go's types, by way of JSON.
func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	return decoder.Decode(to)
}

// difference returns the patch that turns one section into another. Patroni
// merges a patch section by section, and removes what is null in it.
func difference(from, to map[string]any) Config {
	patch := Config{}
	for name := range from {
		if _, kept := to[name]; !kept {
			patch[name] = nil
		}
	}
	for name, value := range to {
		before, wasSection := from[name].(map[string]any)
		after, isSection := value.(map[string]any)
		switch {
		case reflect.DeepEqual(from[name], value):
		case wasSection && isSection:
			patch[name] = map[string]any(difference(before, after))
		default:
			patch[name] = value
		}
	}
	return patch
}
