// Package health says what is wrong with a proxy, and whether its group keeps commits safe.
//
// Problems is the one list that `status`, `check`, /status and the metrics show.
// A Survey gathers Facts from the servers and the proxies, and changes nothing
// on them. Judge turns Facts into a verdict. Only the Survey does I/O.
package health
