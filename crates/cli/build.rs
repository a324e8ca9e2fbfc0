fn main() {
    // The main thread gets Linux's 8 MiB of stack, which the limits on nesting were tested with. Windows gives 1.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|environment| environment == "msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:{}", 8 << 20);
    }
    println!("cargo::rerun-if-changed=build.rs");
}
