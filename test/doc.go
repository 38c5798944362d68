// Package test runs the walproxy binary against real PostgreSQL servers, using
// only what an operator or a client can see. Package testbed says how to choose
// the server version and keep the logs.
package test
