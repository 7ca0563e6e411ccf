#!/bin/sh
# Writes the certificates here, which rcgen cannot make. Their keys guard nothing. It needs OpenSSL 3.4 or later.
set -eu
cd "$(dirname "$0")"

certificate() {
    name=$1 curve=$2
    shift 2
    openssl req -x509 -config /dev/null -noenc -newkey ec -pkeyopt "ec_paramgen_curve:$curve" \
        -not_before 20200101000000Z -not_after 21200101000000Z \
        -subj "/O=system:masters/CN=$name" -keyout "$name.key" -out "$name.crt" "$@"
}

ca=basicConstraints=critical,CA:TRUE
loopback=subjectAltName=IP:127.0.0.1
certificate self-signed P-256 -addext $ca -addext $loopback
certificate leaf P-256 -CA self-signed.crt -CAkey self-signed.key -addext $loopback
certificate version-1 P-256 -CA self-signed.crt -CAkey self-signed.key -x509v1
certificate p521 P-521 -addext $ca -addext $loopback
certificate below-p521 P-256 -CA p521.crt -CAkey p521.key -addext $loopback
