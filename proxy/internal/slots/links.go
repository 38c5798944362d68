package slots

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/backoff"
	"github.com/walproxy/walproxy/internal/connstring"
	"github.com/walproxy/walproxy/internal/consoleclient"
	"github.com/walproxy/walproxy/internal/pgclient"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/store"
)

// This file is when letters are exchanged: over one console connection to each other proxy of the group.

const (
	// exchangeInterval is how far a copy may trail its slot.
	exchangeInterval = time.Second
	longestRetry     = 5 * time.Second
	exchangeTimeout  = 3 * time.Second
	// exchangeGap keeps a crowd of clients that connect at once from causing an exchange each.
	exchangeGap = 10 * time.Millisecond
	// patience is how long a slot command waits for a proxy, which is then not waited for until it is quick again.
	patience = 250 * time.Millisecond
)

var (
	errSelf     = errors.New("it is this proxy")
	errOldProxy = errors.New("its version of walproxy keeps slots to itself")
)

type link struct {
	conninfo connstring.Conninfo
	woken    event.Signal
	// next is closed once the next exchange to begin has ended, well or not.
	next   atomic.Pointer[chan struct{}]
	isSlow atomic.Bool
	client *consoleclient.Client // nil while there is no connection
}

// begin returns what to close when the exchange that begins now has ended.
func (l *link) begin() *chan struct{} { return l.next.Swap(new(make(chan struct{}))) }

func (l *link) hangUp() {
	if l.client != nil {
		l.client.Close()
		l.client = nil
	}
}

// links are those of the group.conninfo in force.
type links struct {
	current atomic.Pointer[[]*link]
}

func (ls *links) all() []*link {
	if list := ls.current.Load(); list != nil {
		return *list
	}
	return nil
}

// wake starts an exchange with every proxy, and does not wait.
func (ls *links) wake() {
	for _, l := range ls.all() {
		l.woken.Wake()
	}
}

// sync exchanges letters with every proxy, and waits for those that are quick.
func (ls *links) sync() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var waits sync.WaitGroup
	for _, l := range ls.all() {
		ended := *l.next.Load()
		l.woken.Wake()
		if l.isSlow.Load() {
			continue
		}
		waits.Go(func() {
			select {
			case <-ended:
			case <-ctx.Done():
				l.isSlow.Store(true)
			}
		})
	}
	waits.Wait()
}

// Share exchanges slots with the proxies of group.conninfo until ctx ends.
func (t *Table) Share(ctx context.Context, log *store.Log) error {
	for ctx.Err() == nil {
		t.shareUntilReload(ctx, log, t.settings.Get().Members)
	}
	return nil
}

// Asked is closed once each proxy has had its first chance to tell of slots. Only the cap may remove WAL before.
func (t *Table) Asked() <-chan struct{} { return t.asked }

func (t *Table) shareUntilReload(ctx context.Context, log *store.Log, members []connstring.Conninfo) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var list []*link
	var firstEnds []chan struct{}
	for _, member := range members {
		l := &link{conninfo: member, woken: event.NewSignal()}
		l.begin()
		list = append(list, l)
		firstEnds = append(firstEnds, *l.next.Load())
		running.Go(func() { t.runLink(ctx, log, l) })
	}
	t.links.current.Store(&list)
	for _, ended := range firstEnds {
		<-ended
	}
	t.markAsked()
	for slices.Equal(members, t.settings.Get().Members) {
		select {
		case <-ctx.Done():
			return
		case <-t.reloaded:
		}
	}
}

func (t *Table) runLink(ctx context.Context, log *store.Log, l *link) {
	defer func() { close(*l.next.Load()) }() // nobody waits for a link that has ended
	defer t.losePeer(l)
	defer l.hangUp()
	host, _ := l.conninfo.OnlyHost() // a member has one
	logger := t.logger.With(zap.Stringer("proxy", host))
	delay := backoff.Delay{First: exchangeInterval, Longest: longestRetry}
	trouble := ""
	for {
		err := t.tryExchange(ctx, log, l)
		switch {
		case ctx.Err() != nil, errors.Is(err, errSelf):
			return
		case err == nil:
			if trouble != "" {
				logger.Info("sharing slots with a proxy of the group")
			}
			trouble = ""
			delay.Reset()
		case err.Error() != trouble:
			trouble = err.Error()
			logger.Warn("cannot share slots with a proxy of the group", zap.Error(err))
		}
		backoff.Sleep(ctx, exchangeGap)
		select {
		case <-ctx.Done():
			return
		case <-l.woken:
		case <-time.After(delay.Next()):
		}
	}
}

// tryExchange makes one exchange, and tells those who wait for it.
func (t *Table) tryExchange(ctx context.Context, log *store.Log, l *link) error {
	defer close(*l.begin())
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	began := time.Now()
	wasConnected := l.client != nil
	err := t.exchange(ctx, log, l)
	if err != nil && wasConnected && ctx.Err() == nil { // it may have restarted since
		l.hangUp()
		err = t.exchange(ctx, log, l)
	}
	l.isSlow.Store(time.Since(began) > patience)
	if err != nil {
		t.losePeer(l)
		l.hangUp()
	}
	return err
}

func (t *Table) exchange(ctx context.Context, log *store.Log, l *link) error {
	if l.client == nil {
		client, err := consoleclient.Dial(ctx, l.conninfo)
		if err != nil {
			return err
		}
		l.client = client
	}
	text, err := t.writeLetter(log)
	if err != nil {
		return err
	}
	text, err = l.client.ShareSlots(ctx, text)
	if pgclient.HasCode(err, pgerrcode.SyntaxError) {
		return errOldProxy
	}
	if err != nil {
		return err
	}
	got, err := readLetter(log, text)
	if err != nil {
		return err
	}
	if got.From.Writer == t.writer {
		return errSelf
	}
	t.takeIn(log, got, l)
	return nil
}
