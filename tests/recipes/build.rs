//! Copies the code of docs/recipes.md to where the tests include it, and generates the gRPC stubs.

use std::path::PathBuf;
use std::{env, fs};

use tonic_build::manual::{Builder, Method, Service};

const PAGE: &str = "../../docs/recipes.md";

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    extract_recipes(&fs::read_to_string(PAGE).unwrap());
    generate_stubs();
}

/// The code under "## Batch job" becomes `batch_job.rs`, for the module `batch_job` to include.
///
/// Each file defines a constant that `all_included.rs` uses, so a recipe that no module includes
/// fails the build.
fn extract_recipes(page: &str) {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let mut all_included = String::new();
    for section in page.split("\n## ") {
        let (heading, text) = section.split_once('\n').unwrap();
        let blocks = text.split("```").skip(1).step_by(2);
        let code: String = blocks
            .map(|block| block.strip_prefix("rust\n"))
            .collect::<Option<_>>()
            .unwrap_or_else(|| panic!("a code block under {heading:?} is not marked `rust`"));
        if code.is_empty() {
            continue;
        }
        let module = heading.to_lowercase().replace(' ', "_");
        let file = format!("pub const INCLUDED: () = ();\n{code}");
        fs::write(out.join(format!("{module}.rs")), file).unwrap();
        all_included += &format!("const _: () = {module}::INCLUDED;\n");
    }
    fs::write(out.join("all_included.rs"), all_included).unwrap();
}

/// tonic's own generator, given the service in Rust so that it needs no `protoc`.
fn generate_stubs() {
    let reserve = Method::builder()
        .name("reserve")
        .route_name("Reserve")
        .input_type("super::Order")
        .output_type("super::Receipt")
        .codec_path("tonic_prost::ProstCodec");
    let stock = Service::builder().package("shop").name("Stock");
    let stock = stock.method(reserve.build()).build();
    Builder::new().build_transport(false).compile(&[stock]);
}
