//! The benchmark's floor: a client that only drains the stream.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::lab::{read, text, yaml};

pub fn run(talosconfig: &str) {
    let context = yaml(&read(talosconfig))[0]["contexts"]["default"].clone();
    let der = |field: &str| pem::parse(BASE64_STANDARD.decode(text(&context[field])).unwrap()).unwrap().into_contents();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(der("ca").into()).unwrap();
    let mut config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![CertificateDer::from(der("crt"))], PrivateKeyDer::Pkcs8(der("key").into()))
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];

    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let socket = tokio::net::TcpStream::connect(text(&context["endpoints"][0])).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let socket = tokio::io::BufReader::with_capacity(256 << 10, socket);
        let tls = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect("talos".try_into().unwrap(), socket)
            .await
            .unwrap();
        let mut builder = h2::client::Builder::new();
        let handshake = builder
            .initial_window_size(4 << 20)
            .initial_connection_window_size(4 << 20)
            .handshake::<_, bytes::Bytes>(tls);
        let (mut client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("https://talos/machine.MachineService/EtcdSnapshot").body(()).unwrap();
        let mut body = client.send_request(request, true).unwrap().0.await.unwrap().into_body();
        while let Some(frame) = body.data().await {
            body.flow_control().release_capacity(frame.unwrap().len()).unwrap();
        }
    });
}
