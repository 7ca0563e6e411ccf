use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};
use rustls::{ServerConfig, SupportedProtocolVersion};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

/// Marked as a CA, as `openssl req -x509` makes it.
fn self_signed(key: &KeyPair, change: fn(&mut CertificateParams)) -> String {
    let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    change(&mut params);
    params.self_signed(key).unwrap().pem()
}

/// Why a client that trusts `ca` refuses a server that shows `shown` and signs with `key`.
async fn refusal(ca: &str, shown: &str, key: &KeyPair, version: &'static SupportedProtocolVersion) -> Option<String> {
    let key = provider().key_provider.load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
    let server = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(certificates(shown.as_bytes()), key))));
    let mut config = Config::new("https://api.test".parse().unwrap());
    config.root_cert = Some(authorities(ca.as_bytes()).unwrap());
    let client = TlsConnector::from(Arc::new(client_config(&config, None).unwrap()));
    let (near, far) = tokio::io::duplex(1 << 16);
    let (connected, _accepted) = tokio::join!(
        client.connect("api.test".try_into().unwrap(), near),
        TlsAcceptor::from(Arc::new(server)).accept(far)
    );
    connected.err().map(|error| error.to_string())
}

#[tokio::test]
async fn a_pinned_certificate_must_still_fit_the_name_the_date_the_purpose_and_the_key() {
    let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let good = self_signed(&key, |_| {});
    for version in rustls::ALL_VERSIONS {
        assert_eq!(refusal(&good, &good, &key, version).await, None);
        assert!(refusal(&good, &good, &other_key, version).await.unwrap().contains("BadSignature"));
        let lookalike = self_signed(&other_key, |_| {});
        assert!(refusal(&good, &lookalike, &other_key, version).await.unwrap().contains("invalid peer certificate"));
        for (bad, cause) in [
            (self_signed(&key, |params| params.subject_alt_names.clear()), "not valid for name"),
            (self_signed(&key, |params| params.not_after = date_time_ymd(2001, 1, 1)), "Expired"),
            (self_signed(&key, |params| params.not_before = date_time_ymd(3001, 1, 1)), "NotValidYet"),
            (
                self_signed(&key, |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]),
                "InvalidPurpose",
            ),
        ] {
            let refusal = refusal(&bad, &bad, &key, version).await.expect(cause);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}

#[test]
fn a_client_key_must_belong_to_its_certificate() {
    let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let certificate = self_signed(&key, |_| {});
    let refusal =
        |key: &str| Identity::from_pem(certificate.as_bytes(), key.as_bytes()).err().map(|error| error.to_string());
    assert_eq!(refusal(&key.serialize_pem()), None);
    assert!(refusal(&other_key.serialize_pem()).unwrap().contains("does not belong"));
    assert!(refusal(&certificate).unwrap().contains("not an unencrypted private key"));
}
