//! What a guest can ask of WASI.

use self::bindings::wasi::sockets::network::IpAddressFamily::Ipv4;
use self::bindings::wasi::sockets::{tcp_create_socket, udp_create_socket};
use self::bindings::wasi::{cli, filesystem, random};

#[allow(unsafe_code, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({path: "wasi.wit", world: "outside", generate_all});
}

/// What it has been given. It binds and connects nothing.
pub fn look() -> String {
    let (variables, folders) = (cli::environment::get_environment(), filesystem::preopens::get_directories());
    let sockets =
        [tcp_create_socket::create_tcp_socket(Ipv4).is_ok(), udp_create_socket::create_udp_socket(Ipv4).is_ok()];
    let sockets = sockets.iter().filter(|opened| **opened).count();
    format!("{} variables, {} folders, {sockets} sockets", variables.len(), folders.len())
}

/// In one write, whatever the stream permits.
pub fn print(text: &str) -> String {
    cli::stdout::get_stdout().write(text.as_bytes()).is_ok().to_string()
}

pub fn random(bytes: u64) -> String {
    random::random::get_random_bytes(bytes).len().to_string()
}
