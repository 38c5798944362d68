package follow

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/internal/socket"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/protocol"
)

const frameHeader = 5

func walMessage(start wal.LSN, data string) []byte {
	return append(protocol.WAL{Start: start}.AppendHeader(nil, len(data))[frameHeader:], data...)
}

// busyTurn has a joiner take messages, until the stream says end. It lists what was applied.
func busyTurn(end, refusal error, messages ...[]byte) (applied []string, err error) {
	j := &joiner{
		apply: func(payload []byte) error {
			var m protocol.WAL
			if m.Decode(payload) == nil {
				applied = append(applied, fmt.Sprintf("%d:%.8s", uint64(m.Start), m.Data))
			} else {
				applied = append(applied, string(payload[:1]))
			}
			return refusal
		},
	}
	_, err = j.join(func() error {
		for _, message := range messages {
			if err := j.take(message); err != nil {
				return err
			}
		}
		return end
	})
	return applied, err
}

func TestJoiningKeepsTheOrderAndHidesNothing(t *testing.T) {
	a, b, c := walMessage(10, "aa"), walMessage(12, "b"), walMessage(13, "c")
	keepalive := protocol.Keepalive{WantReply: true}.Append(nil)[frameHeader:]
	for name, test := range map[string]struct {
		messages [][]byte
		want     []string
	}{
		"adjacent WAL": {[][]byte{a, b, c}, []string{"10:aabc"}},
		"a keepalive":  {[][]byte{a, b, keepalive, c}, []string{"10:aab", "k", "13:c"}},
		"a gap":        {[][]byte{a, c}, []string{"10:aa", "13:c"}},
		"a repeat":     {[][]byte{a, a}, []string{"10:aa", "10:aa"}},
		"a short one":  {[][]byte{a, {protocol.KindWAL}}, []string{"10:aa", "w"}},
		"a large one":  {[][]byte{a, walMessage(12, strings.Repeat("x", largeTurn))}, []string{"10:aa", "12:xxxxxxxx"}},
	} {
		for _, end := range []error{socket.ErrDrained, pgclient.ErrTimelineEnded} {
			applied, err := busyTurn(end, nil, test.messages...)
			if !slices.Equal(applied, test.want) || !errors.Is(err, end) {
				t.Errorf("%s, then %q: applied %q and returned %v", name, end, applied, err)
			}
		}
	}
}

func TestARefusedBatchEndsTheStream(t *testing.T) {
	refusal := errors.New("refused")
	_, err := busyTurn(socket.ErrDrained, refusal, walMessage(10, "a"), walMessage(11, "b"))
	if !errors.Is(err, refusal) || errors.Is(err, socket.ErrDrained) {
		t.Errorf("the turn returned %v", err)
	}
}
