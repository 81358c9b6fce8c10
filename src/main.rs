fn main() -> std::process::ExitCode {
    talos_etcd_backup::main()
}
