//! What every HTTP client needs first, even one without TLS.

pub fn install_provider() {
    // It fails only if the provider is installed already.
    #[expect(deprecated, reason = "kube uses ring, and one provider is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
