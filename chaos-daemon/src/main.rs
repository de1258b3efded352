//! The `chaos-daemon` binary.

fn main() -> anyhow::Result<()> {
    chaos_daemon::run()
}
