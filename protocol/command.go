// Package protocol encodes and decodes PostgreSQL's physical-replication
// commands and stream messages, and walproxy's early extension to them. It
// touches no sockets.
package protocol

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"

	"github.com/walproxy/walproxy/internal/wal"
)

// Verb is the keyword that opens a replication command.
type Verb string

// The replication commands.
const (
	IdentifySystem   Verb = "IDENTIFY_SYSTEM"
	Show             Verb = "SHOW"
	TimelineHistory  Verb = "TIMELINE_HISTORY"
	StartReplication Verb = "START_REPLICATION"
	CreateSlot       Verb = "CREATE_REPLICATION_SLOT"
	ReadSlot         Verb = "READ_REPLICATION_SLOT"
	DropSlot         Verb = "DROP_REPLICATION_SLOT"
	AlterSlot        Verb = "ALTER_REPLICATION_SLOT"
	BaseBackup       Verb = "BASE_BACKUP"
	UploadManifest   Verb = "UPLOAD_MANIFEST"
)

// Command is a parsed replication command. Fields that its verb lacks are zero.
type Command struct {
	Verb       Verb
	Name       string // of the slot, or of SHOW's parameter
	Start      pglogrepl.LSN
	Timeline   uint32
	Temporary  bool
	ReserveWAL bool
	Wait       bool
}

// CommandError is a refused command, with the SQLSTATE that PostgreSQL gives it.
type CommandError struct {
	Code, Message string
}

func (e *CommandError) Error() string { return e.Message }

func syntaxError(format string, args ...any) error {
	return &CommandError{pgerrcode.SyntaxError, fmt.Sprintf(format, args...)}
}

// ParseCommand reads one command. The options of BASE_BACKUP and
// ALTER_REPLICATION_SLOT are left unread. Its errors are *CommandError.
func ParseCommand(text string) (Command, error) {
	p := &parser{lexer: lexer{rest: text}}
	p.advance()
	command := Command{Verb: Verb(p.token.text)}
	if p.token.kind != word {
		command.Verb = ""
	}
	p.advance()
	switch command.Verb {
	case BaseBackup:
		return command, nil
	case AlterSlot:
		command.Name = p.name()
		return command, p.err
	case IdentifySystem, UploadManifest:
	case Show:
		parts := []string{p.name()}
		for p.accept(".") {
			parts = append(parts, p.name())
		}
		command.Name = strings.Join(parts, ".")
	case TimelineHistory:
		command.Timeline = p.timeline()
	case ReadSlot:
		command.Name = p.name()
	case DropSlot:
		command.Name = p.name()
		command.Wait = p.accept("WAIT")
	case CreateSlot:
		p.createSlot(&command)
	case StartReplication:
		p.startReplication(&command)
	default:
		return Command{}, &CommandError{pgerrcode.FeatureNotSupported, fmt.Sprintf(
			"cannot execute SQL commands in WAL sender for physical replication: %.40q is not a replication command",
			text)}
	}
	p.accept(";")
	if p.token.kind != end {
		p.unexpected()
	}
	if p.err != nil {
		return Command{}, p.err
	}
	return command, nil
}

// parser keeps its first error and then reads nothing more.
type parser struct {
	lexer
	token token
	err   error
}

func (p *parser) advance() { p.token = p.next() }

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
	p.rest = ""
	p.token = token{}
}

func (p *parser) unexpected() {
	if p.token.kind == end {
		p.fail(syntaxError("syntax error at end of input"))
	} else {
		p.fail(syntaxError("syntax error at or near %.40q", p.token.text))
	}
}

// accept consumes a keyword or a punctuation mark, if it comes next.
func (p *parser) accept(text string) bool {
	found := p.token.text == text && (p.token.kind == word || p.token.kind == punctuation)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected()
	}
}

func (p *parser) take(want kind) string {
	text := p.token.text
	if p.token.kind != want {
		p.unexpected()
	}
	p.advance()
	return text
}

func (p *parser) name() string {
	if p.token.kind == quotedName {
		return truncateName(p.take(quotedName))
	}
	if keywords[p.token.text] {
		p.unexpected()
	}
	return truncateName(strings.ToLower(p.take(word)))
}

// truncateName cuts a name to NAMEDATALEN, as PostgreSQL's scanner does.
func truncateName(name string) string {
	if len(name) <= maxNameLength {
		return name
	}
	return strings.ToValidUTF8(name[:maxNameLength], "")
}

func (p *parser) timeline() uint32 {
	text := p.take(number)
	timeline, err := strconv.ParseUint(text, 10, 32)
	if err != nil || timeline == 0 {
		p.fail(syntaxError("invalid timeline %.20s", text))
	}
	return uint32(timeline)
}

func (p *parser) refuseLogical() {
	if p.accept("LOGICAL") {
		p.fail(&CommandError{pgerrcode.ObjectNotInPrerequisiteState, "logical decoding requires a database connection"})
	}
}

func (p *parser) startReplication(command *Command) {
	if p.accept("SLOT") {
		command.Name = p.name()
		if command.Name == "" { // which would otherwise stream with no slot
			p.fail(&CommandError{pgerrcode.UndefinedObject, `replication slot "" does not exist`})
		}
		p.refuseLogical()
	}
	p.accept("PHYSICAL")
	var err error
	command.Start, err = wal.ParseLSN(p.take(position))
	if err != nil {
		p.fail(syntaxError("invalid streaming start location: %v", err))
	}
	if p.accept("TIMELINE") {
		command.Timeline = p.timeline()
	}
}

func (p *parser) createSlot(command *Command) {
	command.Name = p.name()
	command.Temporary = p.accept("TEMPORARY")
	p.refuseLogical()
	p.expect("PHYSICAL")
	if !p.accept("(") {
		command.ReserveWAL = p.accept("RESERVE_WAL")
		return
	}
	if !p.accept("RESERVE_WAL") {
		if option := p.name(); option != "reserve_wal" {
			p.fail(syntaxError("unrecognized option for a physical slot: %q", option))
		}
	}
	command.ReserveWAL = p.token.text == ")" || p.boolean()
	if p.accept(",") {
		p.fail(syntaxError("conflicting or redundant options"))
	}
	p.expect(")")
}

func (p *parser) boolean() bool {
	text := strings.ToLower(p.token.text)
	p.advance()
	switch text {
	case "true", "on", "1":
		return true
	case "false", "off", "0":
	default:
		p.fail(syntaxError("reserve_wal requires a Boolean value"))
	}
	return false
}

// CheckSlotName applies PostgreSQL's rules for slot names. Its errors are *CommandError.
func CheckSlotName(name string) error {
	switch {
	case name == "":
		return &CommandError{pgerrcode.InvalidName, `replication slot name "" is too short`}
	case len(name) > maxNameLength:
		return &CommandError{pgerrcode.NameTooLong, fmt.Sprintf("replication slot name %.80q is too long", name)}
	case strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "":
		return &CommandError{pgerrcode.InvalidName, fmt.Sprintf(
			"replication slot name %q contains invalid character: use lower case letters, numbers and the underscore",
			name)}
	}
	return nil
}
