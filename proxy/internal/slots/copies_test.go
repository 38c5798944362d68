package slots

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/walproxy/walproxy/internal/status"
	"github.com/walproxy/walproxy/internal/wal"
	"github.com/walproxy/walproxy/proxy/internal/event"
	"github.com/walproxy/walproxy/proxy/internal/testing/fixture"
)

const (
	inGroup = "group: {conninfo: host=unused.invalid}"
	start   = fixture.Start
)

// A peer is a proxy of a group, whose letters a test carries by hand.
type peer struct {
	*bench
	t  *testing.T
	to map[*peer]*link
}

func newPeer(t *testing.T, lines ...string) *peer {
	p := &peer{bench: newBench(t, append(lines, inGroup)...), t: t, to: map[*peer]*link{}}
	p.StartLog()
	return p
}

func (p *peer) restart() {
	p.Table = New(p.Settings, p.Store)
	p.Must(p.Load())
}

func (p *peer) ask(other *peer) {
	if p.to[other] == nil {
		p.to[other] = new(link)
	}
	text, err := p.writeLetter(p.Log)
	p.Must(err)
	text, err = other.Answer(other.Log, text)
	p.Must(err)
	reply, err := readLetter(p.Log, text)
	p.Must(err)
	p.takeIn(p.Log, reply, p.to[other])
}

// settle has each ask each other, twice.
func settle(peers ...*peer) {
	for range 2 {
		for _, p := range peers {
			for _, other := range peers {
				if other != p {
					p.ask(other)
				}
			}
		}
	}
}

// use is a client that reports a position and its xmin.
func (p *peer) use(name string, at wal.LSN, xmin uint64) *Claim {
	claim := p.claim(name, 1)
	claim.Flushed(at, p.Log.State().Oldest)
	p.Must(claim.SetXmins(Xmins{CatalogXmin: xmin}))
	return claim
}

func (p *peer) drop(name string) {
	_, err := p.Drop(name, 0)
	p.Must(err)
}

// trim removes the first segment, as retention would if no slot needed it.
func (p *peer) trim() {
	p.Write(1 << 20)
	p.Commit()
	p.Until("the first segment to go", func() bool {
		p.Log.Forget(start + 1<<20)
		return p.Log.State().Oldest > start
	})
}

func (p *peer) only() status.Slot {
	p.t.Helper()
	all := p.Status()
	if len(all) != 1 {
		p.t.Fatalf("want one slot, got %+v", all)
	}
	return all[0]
}

func requireCopies(restart wal.LSN, xmin uint64, peers ...*peer) {
	for i, p := range peers {
		p.t.Helper()
		if s := p.only(); wal.LSN(s.Restart) != restart || s.CatalogXmin != xmin || s.Invalidated {
			p.t.Fatalf("copy %d is %+v, want %s and %d", i, s, restart, xmin)
		}
	}
}

func requireNoSlot(peers ...*peer) {
	for i, p := range peers {
		p.t.Helper()
		if all := append(p.Status(), p.afterCrash()...); len(all) > 0 {
			p.t.Fatalf("proxy %d has %+v", i, all)
		}
	}
}

func TestCopiesFollowTheClient(t *testing.T) {
	a, b, c := newPeer(t), newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	a.Must(a.AddTemporary("temporary", start, 2))
	claim := a.use("s", start+10, 70)
	settle(a, b, c)
	requireCopies(start+10, 70, b, c)
	if stored := b.afterCrash(); len(stored) != 1 {
		t.Errorf("a new copy must be stored at once: %+v", stored)
	}
	_, err := b.Drop("s", 0)
	requireCode(t, err, pgerrcode.ObjectInUse)
	requireCode(t, b.Advance(b.Log, "s", 0), pgerrcode.ObjectInUse)

	claim.Close()
	a.DropTemporary(2)
	b.use("s", start+20, 0).Close()
	settle(a, b, c)
	requireCopies(start+20, 0, a, b, c)
}

func TestTwoClientsOnOneNameAreBothKept(t *testing.T) {
	a, b, c := newPeer(t), newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	b.Must(b.Add("s", start))
	slow := a.use("s", start+10, 90)
	fast := b.use("s", start+20, 80)
	settle(a, b, c)
	fast.Flushed(start+30, start)
	settle(a, b, c)
	requireCopies(start+10, 80, c)
	quiet := c.ledger.clone()
	settle(a, b, c)
	if !c.ledger.equal(quiet) {
		t.Error("the two proxies keep answering each other's writes")
	}

	slow.Close()
	settle(a, b, c)
	requireCopies(start+30, 80, a, b, c)
}

func TestADropReachesAProxyThatWasDown(t *testing.T) {
	a, b, c := newPeer(t), newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	settle(a, b, c)
	c.use("s", start+10, 70) // which no other proxy hears of
	c.Must(c.Save())
	c.restart()
	a.drop("s")
	settle(a, b)
	b.restart()
	settle(b, c)
	requireNoSlot(a, b, c)
}

func TestASlotMadeAgainLives(t *testing.T) {
	a, b := newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	settle(a, b)
	a.drop("s")
	replaced := newPeer(t)
	replaced.Must(replaced.Add("s", start+10))
	settle(a, b, replaced)
	requireCopies(start+10, 0, a, b, replaced)
}

func TestASlotInUseOutlivesADropThatDidNotKnow(t *testing.T) {
	a, b := newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	settle(a, b)
	b.use("s", start+10, 70)
	a.drop("s")
	settle(a, b)
	requireCopies(start+10, 70, a, b)
}

func TestInvalidationIsEachProxysOwn(t *testing.T) {
	roomy, small := newPeer(t), newPeer(t)
	roomy.Must(roomy.Add("s", start))
	roomy.use("s", start+10, 70).Close()
	settle(roomy, small)
	small.trim()
	small.InvalidateBelow(small.Log.State().Oldest)
	small.use("s", start+10, 71).Close() // it is refused for want of WAL
	late := newPeer(t)
	late.trim()
	settle(roomy, small, late)
	requireCopies(start+10, 71, roomy)
	for _, p := range []*peer{small, late} {
		if s := p.only(); !s.Invalidated || s.CatalogXmin != 0 {
			t.Errorf("a copy without WAL must keep nothing: %+v", s)
		}
	}

	caughtUp := small.Log.State().Oldest + 10
	roomy.use("s", caughtUp, 72)
	settle(roomy, small, late)
	requireCopies(caughtUp, 72, roomy, small, late)
}

func TestANewProxyTakesNothingFromTheGroupsSlot(t *testing.T) {
	old, replaced := newPeer(t), newPeer(t)
	old.Must(old.Add("s", start))
	replaced.trim()
	replaced.Must(replaced.Add("s", replaced.Log.State().Oldest)) // as slots.auto_create does
	claim := replaced.use("s", start, 70)
	settle(old, replaced)
	claim.Close()
	settle(old, replaced)
	requireCopies(start, 70, old)
}

func TestXminsExpireOnlyWhenNoProxyHasTheClient(t *testing.T) {
	a, b := newPeer(t), newPeer(t, "slots: {xmin_timeout: 1ms}")
	a.Must(a.Add("s", start))
	a.use("s", start+10, 70)
	settle(a, b)
	if expired := b.ExpireXmins(); expired != nil {
		t.Fatalf("%v expired while in use", expired)
	}
	b.losePeer(b.to[a])
	b.Until("the xmins to expire", func() bool { return b.ExpireXmins() != nil })
	settle(a, b)
	requireCopies(start+10, 70, a)
	requireCopies(start+10, 70, b)
}

func TestSlotsFromBeforeTheGroupAreShared(t *testing.T) {
	a, b := newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	a.use("s", start+20, 70).Close()
	b.Reload()
	b.Must(b.Add("s", start+10))
	if _, err := os.Stat(b.Store.Dir.Path(ledgerFile)); err == nil {
		t.Error("a lone proxy needs no ledger")
	}
	b.Reload(inGroup)
	settle(a, b)
	requireCopies(start+10, 70, a, b)
}

func TestADamagedLedgerLosesNoSlot(t *testing.T) {
	a, b := newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	a.Must(os.WriteFile(a.Store.Dir.Path(ledgerFile), []byte("noise"), 0o600))
	a.restart()
	settle(a, b)
	requireCopies(start, 0, a, b)
}

func TestABadLetterChangesNothing(t *testing.T) {
	a, b := newPeer(t), newPeer(t)
	a.Must(a.Add("s", start))
	good, err := a.writeLetter(a.Log)
	a.Must(err)
	for reason, text := range map[string]string{
		"different clusters": strings.Replace(good, `"system_id":"7"`, `"system_id":"8"`, 1),
		"malformed":          good[:len(good)-1],
		"impossible":         strings.Replace(good, `"serial":1`, `"serial":2`, 1),
		"name":               strings.Replace(good, `"s":`, `"../s":`, 1),
		"longer":             good + strings.Repeat(" ", MaxLetter),
	} {
		if _, err := b.Answer(b.Log, text); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want %q", err, reason)
		}
	}
	requireNoSlot(b)
}

func TestACommandWaitsForASilentProxyOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := &link{woken: event.NewSignal()}
		silent.begin()
		var all links
		all.current.Store(&[]*link{silent})
		began := time.Now()
		all.sync()
		all.sync()
		if waited := time.Since(began); waited != patience {
			t.Errorf("waited for %s", waited)
		}
	})
}
