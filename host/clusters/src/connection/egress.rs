//! Which addresses the host may connect to on someone else's word.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::Uri;
use ipnet::IpNet;
use tokio::net::TcpStream;

/// The cloud metadata services that are not link-local: Alibaba's, and AWS's and Google's over IPv6.
const METADATA_SERVICES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// Refuses the addresses that lead to the host's own machine or to a cloud's metadata service, unless they are allowed.
#[derive(Clone, Debug, Default)]
pub struct Egress {
    allowed: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
#[error("the egress rules refuse the {class} address {address}; to permit it, pass --allow-egress {}", IpNet::from(*.address))]
pub struct Refused {
    address: IpAddr,
    class: &'static str,
}

impl Egress {
    pub fn allowing(allowed: Vec<IpNet>) -> Self {
        Self { allowed }
    }

    /// For a kubeconfig that the administrator names. It may well point at a local cluster or a tunnel.
    pub(crate) fn and_loopback(&self) -> Self {
        let loopback =
            [IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(), IpAddr::from(Ipv6Addr::LOCALHOST).into()];
        Self { allowed: self.allowed.iter().copied().chain(loopback).collect() }
    }

    /// For the host's own cluster, and for a command that its user points somewhere.
    pub fn unrestricted() -> Self {
        Self { allowed: vec![ipnet::Ipv4Net::default().into(), ipnet::Ipv6Net::default().into()] }
    }

    pub(crate) fn check(&self, address: IpAddr) -> Result<(), Refused> {
        let address = address.to_canonical();
        let class = match address {
            // Connecting to the unspecified address reaches this machine.
            _ if address.is_loopback() || address.is_unspecified() => "loopback",
            IpAddr::V4(v4) if v4.is_link_local() => "link-local",
            IpAddr::V6(v6) if v6.is_unicast_link_local() => "link-local",
            _ if METADATA_SERVICES.contains(&address) => "metadata",
            _ => return Ok(()),
        };
        if self.allowed.iter().any(|range| range.contains(&address)) { Ok(()) } else { Err(Refused { address, class }) }
    }

    /// A proxy dials for us, so this is the only look at the address. The name may well be the proxy's to resolve.
    pub async fn check_behind_proxy(&self, url: &Uri) -> Result<(), tower::BoxError> {
        self.resolve(url).await.err().filter(|error| error.is::<Refused>()).map_or(Ok(()), Err)
    }

    /// A connection to whichever permitted address of `url` answers first.
    pub async fn connect(&self, url: &Uri) -> Result<TcpStream, tower::BoxError> {
        Ok(super::dial::first_to_answer(self.resolve(url).await?).await?)
    }

    /// The addresses of `url` that may be used. Dialling these, and not the name, prevents DNS rebinding.
    pub async fn resolve(&self, url: &Uri) -> Result<Vec<SocketAddr>, tower::BoxError> {
        let host = url.host().ok_or("the URL has no host")?.trim_matches(['[', ']']);
        let port = url.port_u16().unwrap_or(match url.scheme_str() {
            Some("http") => 80,
            Some("socks5" | "socks5h") => 1080,
            _ => 443,
        });
        let mut usable = Vec::new();
        let mut refusal = None;
        for address in tokio::net::lookup_host((host, port)).await? {
            match self.check(address.ip()) {
                Ok(()) => usable.push(address),
                Err(refused) => refusal = Some(refused),
            }
        }
        match refusal {
            Some(refused) if usable.is_empty() => Err(refused.into()),
            _ => Ok(usable),
        }
    }
}

/// Judges by the name alone, with no lookup. As in Go, the environment's proxy is not used for such an address.
pub fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(egress: &Egress, address: &str) -> bool {
        egress.check(address.parse().unwrap()).is_ok()
    }

    #[test]
    fn loopback_and_link_local_are_refused_in_every_spelling() {
        for address in ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1"]
        {
            assert!(!permits(&Egress::default(), address), "{address}");
        }
        for address in ["10.0.0.1", "192.0.2.1", "2001:db8::1"] {
            assert!(permits(&Egress::default(), address), "{address}");
        }
    }

    #[test]
    fn metadata_services_that_are_not_link_local_are_refused_and_their_neighbours_are_not() {
        for address in ["100.100.100.200", "::ffff:100.100.100.200", "fd00:ec2::254", "fd20:ce::254"] {
            assert!(!permits(&Egress::default().and_loopback(), address), "{address}");
        }
        assert!(permits(&Egress::default(), "100.100.100.201") && permits(&Egress::default(), "fd00::254"));
    }

    #[test]
    fn an_allowed_range_opens_that_range_alone() {
        let egress = Egress::allowing(vec!["127.0.0.2/32".parse().unwrap()]);
        assert!(permits(&egress, "127.0.0.2") && permits(&egress, "::ffff:127.0.0.2"));
        assert!(!permits(&egress, "127.0.0.1"));
    }

    #[test]
    fn an_administrators_kubeconfig_may_use_loopback_but_not_link_local() {
        let egress = Egress::default().and_loopback();
        assert!(permits(&egress, "127.0.0.5") && permits(&egress, "::1"));
        let refusal = egress.check("169.254.1.1".parse().unwrap()).unwrap_err().to_string();
        assert!(refusal.ends_with("--allow-egress 169.254.1.1/32"), "{refusal}");
    }
}
