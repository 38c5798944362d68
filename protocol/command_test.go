package protocol

import (
	"errors"
	"strings"
	"testing"
)

var validCommands = map[string]Command{
	" IDENTIFY_SYSTEM ;\n":        {Verb: IdentifySystem},
	`SHOW Wal_Segment_Size`:       {Verb: Show, Name: "wal_segment_size"},
	`SHOW a."B".c`:                {Verb: Show, Name: "a.B.c"},
	`TIMELINE_HISTORY 4294967295`: {Verb: TimelineHistory, Timeline: 1<<32 - 1},
	`START_REPLICATION 0/3000000`: {Verb: StartReplication, Start: 0x3000000},
	`START_REPLICATION SLOT "a""b" PHYSICAL a/B TIMELINE 2`: {
		Verb: StartReplication, Name: `a"b`, Start: 0xA0000000B, Timeline: 2,
	},
	`START_REPLICATION SLOT abc FF/0`: {
		Verb: StartReplication, Name: "abc", Start: 0xFF00000000,
	},
	`CREATE_REPLICATION_SLOT s  PHYSICAL  `: {Verb: CreateSlot, Name: "s"},
	`CREATE_REPLICATION_SLOT "s" TEMPORARY PHYSICAL RESERVE_WAL`: {
		Verb: CreateSlot, Name: "s", Temporary: true, ReserveWAL: true,
	},
	`CREATE_REPLICATION_SLOT s PHYSICAL ( RESERVE_WAL)`:       {Verb: CreateSlot, Name: "s", ReserveWAL: true},
	`CREATE_REPLICATION_SLOT s PHYSICAL (reserve_wal 'On')`:   {Verb: CreateSlot, Name: "s", ReserveWAL: true},
	`CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL 0)`:      {Verb: CreateSlot, Name: "s"},
	`READ_REPLICATION_SLOT ` + strings.Repeat("n", 70):        {Verb: ReadSlot, Name: strings.Repeat("n", 63)},
	`READ_REPLICATION_SLOT "` + strings.Repeat("é", 40) + `"`: {Verb: ReadSlot, Name: strings.Repeat("é", 31)},
	`DROP_REPLICATION_SLOT wait WAIT`:                         {Verb: DropSlot, Name: "wait", Wait: true},
	`ALTER_REPLICATION_SLOT s (FAILOVER true)`:                {Verb: AlterSlot, Name: "s"},
	`BASE_BACKUP(LABEL 'it''s', WAIT 0)`:                      {Verb: BaseBackup},
	`UPLOAD_MANIFEST`:                                         {Verb: UploadManifest},
}

var refusedCommands = map[string][]string{
	"0A000": {"", ";", "select 1", "identify_system", `"IDENTIFY_SYSTEM"`, "BASE_BACKUPS", "\xff"},
	"42704": {`START_REPLICATION SLOT "" 0/1`},
	"55000": {"CREATE_REPLICATION_SLOT s LOGICAL pgoutput", "START_REPLICATION SLOT s LOGICAL 0/0"},
	"42601": {
		"IDENTIFY_SYSTEM; IDENTIFY_SYSTEM", "SHOW", "SHOW a.", "SHOW 'a'", `SHOW "a`,
		"TIMELINE_HISTORY 0", "TIMELINE_HISTORY -1",
		"TIMELINE_HISTORY 4294967296", "START_REPLICATION", "START_REPLICATION 1", "START_REPLICATION 100000000/0",
		"START_REPLICATION 0/1 TIMELINE", "START_REPLICATION 0/1 timeline 1", "START_REPLICATION SLOT PHYSICAL 0/1",
		"CREATE_REPLICATION_SLOT s", "CREATE_REPLICATION_SLOT s PHYSICAL ()",
		"CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL",
		"CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL 2)",
		"CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL, RESERVE_WAL)",
		"CREATE_REPLICATION_SLOT s PHYSICAL (two_phase)", "DROP_REPLICATION_SLOT WAIT", "ALTER_REPLICATION_SLOT",
	},
}

func TestParseCommand(t *testing.T) {
	for text, want := range validCommands {
		if got, err := ParseCommand(text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for code, texts := range refusedCommands {
		for _, text := range texts {
			var refusal *CommandError
			if got, err := ParseCommand(text); !errors.As(err, &refusal) || refusal.Code != code {
				t.Errorf("%q: got %+v, %#v; want SQLSTATE %s", text, got, err, code)
			}
		}
	}
}

func TestCheckSlotName(t *testing.T) {
	for name, valid := range map[string]bool{
		"a_1": true, strings.Repeat("a", 63): true, strings.Repeat("a", 64): false,
		"": false, "aBc": false, "a/b": false, "a\x00b": false,
	} {
		if err := CheckSlotName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func FuzzCommand(f *testing.F) {
	for text := range validCommands {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		command, err := ParseCommand(text)
		var refusal *CommandError
		switch {
		case err != nil && (!errors.As(err, &refusal) || len(refusal.Message) > 600):
			t.Fatalf("the error is %#v", err)
		case err == nil && !strings.HasPrefix(strings.TrimSpace(text), string(command.Verb)):
			t.Fatalf("%q passes for %s", text, command.Verb)
		case err == nil && command.Verb != Show && len(command.Name) > maxNameLength:
			t.Fatalf("the name has %d bytes", len(command.Name))
		}
		// Whatever a quoted name holds, it stays a name.
		if len(text) <= maxNameLength {
			quoted := `DROP_REPLICATION_SLOT "` + strings.ReplaceAll(text, `"`, `""`) + `"`
			if got, err := ParseCommand(quoted); err != nil || got != (Command{Verb: DropSlot, Name: text}) {
				t.Fatalf("%s: got %+v, %v", quoted, got, err)
			}
		}
	})
}
