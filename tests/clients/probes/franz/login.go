package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// login translates the settings of SASL over TLS, under librdkafka's names, and returns the others.
func login(settings []string) (options []kgo.Opt, others []string) {
	if !slices.Contains(settings, "security.protocol=SASL_SSL") {
		return nil, settings
	}
	values := map[string]string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if family, _, _ := strings.Cut(name, "."); slices.Contains([]string{"security", "sasl", "ssl"}, family) {
			values[name] = value
		} else {
			others = append(others, setting)
		}
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(values["ssl.ca.location"])))
	user, password := values["sasl.username"], values["sasl.password"]
	mechanism := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: user, Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: user, Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: user, Pass: password}.AsSha512Mechanism(),
	}[values["sasl.mechanism"]]
	return []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanism)}, others
}
