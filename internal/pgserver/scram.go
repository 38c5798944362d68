package pgserver

import (
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"
)

const (
	mechanismPlain = "SCRAM-SHA-256"
	mechanismPlus  = "SCRAM-SHA-256-PLUS"

	// maxSASLMessage is ample: real ones are under 200 bytes.
	maxSASLMessage = 2048
)

// authenticate runs a SCRAM exchange. The library's errors quote what the
// client sent, which could be a password, so none of them is passed on.
func (l *login) authenticate(a account, known bool) error {
	c := l.conn
	c.SetMessageLimit(maxSASLMessage)
	defer c.SetMessageLimit(defaultMessageLimit)

	// The user is the startup packet's; libpq leaves SCRAM's own name empty.
	server, err := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return a.credentials, nil })
	if err != nil {
		return err
	}
	mechanisms := []string{mechanismPlain}
	conversation := server.NewConversation()
	if c.Encrypted() && l.policy.binding.IsSupported() {
		mechanisms = []string{mechanismPlus, mechanismPlain}
		conversation = server.NewConversationWithChannelBinding(l.policy.binding)
	}

	offer := &pgproto3.AuthenticationSASL{AuthMechanisms: mechanisms}
	first, err := ask[*pgproto3.SASLInitialResponse](c, pgproto3.AuthTypeSASL, offer)
	if err != nil {
		return err
	}
	if !slices.Contains(mechanisms, first.AuthMechanism) {
		return Errorf(pgerrcode.ProtocolViolation, "client selected an invalid SASL authentication mechanism")
	}
	// The library never learns the mechanism, so it cannot check this.
	if binds := strings.HasPrefix(string(first.Data), "p="); binds != (first.AuthMechanism == mechanismPlus) {
		return Errorf(pgerrcode.ProtocolViolation,
			"malformed SCRAM message: its channel binding flag contradicts the mechanism %s", first.AuthMechanism)
	}
	challenge, err := conversation.Step(string(first.Data))
	if err != nil {
		return scramFailure(challenge)
	}
	if conversation.AuthzID() != "" {
		return Errorf(pgerrcode.FeatureNotSupported, "client uses authorization identity, but it is not supported")
	}

	request := &pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)}
	final, err := ask[*pgproto3.SASLResponse](c, pgproto3.AuthTypeSASLContinue, request)
	if err != nil {
		return err
	}
	signature, err := conversation.Step(string(final.Data))
	if err != nil && signature != scram.ErrInvalidProof {
		return scramFailure(signature)
	}
	if !known || !conversation.Valid() {
		l.logDetail = "wrong password"
		if !known {
			l.logDetail = "no such user in the configuration"
		}
		return Errorf(pgerrcode.InvalidPassword, `password authentication failed for user "%s"`, printable(a.user.Name))
	}
	return c.Send(&pgproto3.AuthenticationSASLFinal{Data: []byte(signature)})
}

// ask sends an authentication request and returns the client's answer.
func ask[Answer pgproto3.FrontendMessage](
	c *Conn, authType uint32, request pgproto3.BackendMessage,
) (answer Answer, err error) {
	if err := c.decoder().SetAuthType(authType); err != nil {
		return answer, err
	}
	if err := c.Send(request); err != nil {
		return answer, err
	}
	message, err := c.Receive()
	switch message := message.(type) {
	case nil:
		return answer, err
	case Answer:
		return message, nil
	case *pgproto3.Terminate:
		return answer, io.EOF
	default:
		return answer, Errorf(pgerrcode.ProtocolViolation, "expected a SASL response")
	}
}

// scramFailure explains one of RFC 5802's server errors.
func scramFailure(serverError string) error {
	switch serverError {
	case scram.ErrServerDoesSupportChannelBinding:
		return Errorf(pgerrcode.InvalidAuthorizationSpecification,
			"SCRAM channel binding negotiation error: the server offered it, but the client did not see the offer")
	case scram.ErrChannelBindingsDontMatch:
		return Errorf(pgerrcode.InvalidAuthorizationSpecification,
			"SCRAM channel binding check failed: the client saw another certificate")
	case scram.ErrUnsupportedChannelBindingType:
		return Errorf(pgerrcode.ProtocolViolation, "unsupported SCRAM channel binding type: use tls-server-end-point")
	default:
		return Errorf(pgerrcode.ProtocolViolation, "malformed SCRAM message")
	}
}
