//! Compiles the contract with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=daemon.proto");
    tonic_prost_build::configure().compile_fds(protox::compile(["daemon.proto"], ["."])?)?;
    Ok(())
}
