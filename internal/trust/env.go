package trust

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
)

// Variable is an environment variable.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Folder makes dir absolute. It refuses a name that Java's options, a wgetrc or
// a Dockerfile would read as something else.
func Folder(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if strings.ContainsAny(dir, "\"'`$\\") || strings.ContainsFunc(dir, unicode.IsControl) {
		return "", fmt.Errorf("the folder %q has a quote, $, backslash or control character in its name, which clients would misread", dir)
	}
	return dir, nil
}

// Env returns the variables that point clients at the files that Export wrote
// into dir, which must be absolute.
func Env(dir string) []Variable {
	bundle, ca := filepath.Join(dir, bundleFile), filepath.Join(dir, caFile)
	store := filepath.Join(dir, javaFile)
	if strings.Contains(store, " ") {
		store = `"` + store + `"`
	}
	return []Variable{
		{"SSL_CERT_FILE", bundle},
		{"CURL_CA_BUNDLE", bundle},
		{"GIT_SSL_CAINFO", bundle},
		{"PIP_CERT", bundle},
		{"REQUESTS_CA_BUNDLE", bundle},
		{"NPM_CONFIG_CAFILE", bundle}, // a cafile in an npmrc would shut out NODE_EXTRA_CA_CERTS
		{"CARGO_HTTP_CAINFO", bundle},
		{"AWS_CA_BUNDLE", bundle},
		{"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle},
		{"NODE_EXTRA_CA_CERTS", ca}, // these two add to the client's own roots
		{"DENO_CERT", ca},
		{"UV_NATIVE_TLS", "true"},
		{"UV_SYSTEM_CERTS", "true"}, // its new name, without which uv warns of the old
		{"WGETRC", filepath.Join(dir, wgetFile)},
		{"JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" + store + " -Djavax.net.ssl.trustStoreType=PKCS12"},
	}
}
