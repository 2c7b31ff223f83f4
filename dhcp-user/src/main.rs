fn main() -> std::process::ExitCode {
    dhcp_fastpath::cli::main()
}
