// SPDX-License-Identifier: GPL-2.0

//! Programs as clang compiles them: what they compute, and what they are told if they cannot run.

use metaroce_bpf::{name_of, Object};
use metaroce_transport::cc::{Context, Event, Program, Words};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Compiles the algorithm `name`, whose `ack` has this `body` and follows the `declarations`.
fn compile(name: &str, declarations: &str, body: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.bpf.c"));
    let text = format!(
        "#include <rdma/metaroce-cc.h>\n{declarations}\nMETAROCE_CC_EVENT(on_ack) {{ {body} }}\n\
         METAROCE_CC_ALGORITHM({name}, .ack = on_ack);"
    );
    fs::write(&source, text).unwrap();
    let status = Command::new("clang")
        .args([
            "--target=bpf",
            "-mcpu=v3",
            "-O2",
            "-g",
            "-I../../uapi",
            "-c",
        ])
        .arg(format!(
            "-I/usr/include/{}-linux-gnu",
            std::env::consts::ARCH
        ))
        .args([&source, Path::new("-o"), &source.with_extension("o")])
        .status();
    assert!(status.expect("clang is installed").success());
    source.with_extension("o")
}

fn load(name: &str, declarations: &str, body: &str) -> Object {
    Object::load(&compile(name, declarations, body)).unwrap()
}

/// The window that it sets at the time `now`.
fn window(object: &Object, now: u64) -> u64 {
    let (mut cc, mut words): (_, Words) = (Context::default(), std::array::from_fn(|_| 0));
    cc.qp.now = now;
    cc.write(&mut words);
    object.run(Event::Ack, &mut words);
    Context::read(&words).control.window
}

#[test]
fn functions_call_each_other_and_keep_their_frames() {
    let functions = "
        static __attribute__((noinline)) __u64 root(__u64 n) {
            volatile __u64 r = 0;
            while (r < 100 && (r + 1) * (r + 1) <= n) r++;
            return r;
        }
        static __attribute__((noinline)) int both(__u64 n) {
            volatile __u64 first = root(n);
            return 100 * first + root(4 * n) + first;
        }";
    let body = "__u64 now = cc->qp.now; cc->control.window = both(now) + 10000 * root(now);";
    let object = load("calls", functions, body);
    assert!(object.handles(Event::Ack) && !object.handles(Event::Round));
    assert_eq!(window(&object, 50), 70_000 + 700 + 14 + 7);
    assert_eq!(object.check(), Ok(()));
}

#[test]
fn global_variables_last_and_are_shared_by_clones() {
    let globals = "static const __u8 table[] = {2, 3, 5, 7}; __u32 calls; __u64 sum = 100;";
    let body = "__sync_fetch_and_add(&sum, table[cc->qp.now % 4]);
                cc->control.window = 1000 * __sync_fetch_and_add(&calls, 1) + sum;";
    let object = load("globals", globals, body);
    assert_eq!(window(&object, 1), 103);
    assert_eq!(window(&object.clone(), 3), 1110);
}

#[test]
fn narrow_results_have_no_sign() {
    let body = "__u32 low = cc->qp.now; cc->control.window = low * 3 - 7;";
    assert_eq!(window(&load("narrow", "", body), 1), 0xffff_fffc);
}

#[test]
fn helpers_give_the_time_and_numbers_that_repeat() {
    let body = "if (cc->qp.now) cc->control.window = bpf_ktime_get_ns();
                else cc->control.window = bpf_get_prandom_u32();
                bpf_printk(\"%d\", 1);";
    let path = compile("helpers", "#include <bpf/bpf_helpers.h>", body);
    let [first, second] = [(); 2].map(|()| {
        let object = Object::load(&path).unwrap();
        [9, 0, 0].map(|now| window(&object, now))
    });
    assert!(
        first == second && first[0] == 9 && first[1] != first[2],
        "{first:?}"
    );
}

#[test]
fn a_fault_is_reported_and_has_no_effect() {
    for (name, body, words) in [
        (
            "endless",
            "while (*(volatile __u64 *)&cc->qp.now);",
            "loops",
        ),
        ("beyond", "cc->state[15 + cc->qp.now] = 1;", "outside"),
        ("signal", "cc->qp.window = 1;", "writes to a signal"),
    ] {
        let object = load(name, "", &format!("cc->control.window = 5; {body}"));
        assert_eq!(window(&object, 1), 0);
        let error = object.check().unwrap_err();
        assert!(error.contains(words) && error.contains("`ack`"), "{error}");
    }
}

#[test]
fn what_only_the_kernel_has_is_refused_by_name() {
    let map = "#include <bpf/bpf_helpers.h>
        struct { __uint(type, 2); __uint(max_entries, 1); __type(key, int); __type(value, int); }
        map SEC(\".maps\");";
    let path = compile(
        "mapped",
        map,
        "int key = 0; bpf_map_delete_elem(&map, &key);",
    );
    assert!(Object::load(&path).unwrap_err().contains("a BPF map"));
    assert_eq!(name_of(&path).unwrap(), "mapped");

    let error = Object::load(&compile("swift", "", "")).unwrap_err();
    assert!(error.contains("built-in"), "{error}");
    let error = Object::load(Path::new("Cargo.toml")).unwrap_err();
    assert!(
        error.starts_with("Cargo.toml: it is not a BPF object"),
        "{error}"
    );
}

#[test]
fn a_damaged_file_is_an_error_and_no_crash() {
    let path = compile(
        "damaged",
        "__u64 sum;",
        "while (sum < cc->qp.now) sum += sum + 1;",
    );
    let whole = fs::read(&path).unwrap();
    let refused = (0..whole.len()).step_by(3).filter(|at| {
        let mut bytes = whole.clone();
        bytes[*at] ^= 0x95;
        fs::write(&path, bytes).unwrap();
        Object::load(&path).is_err()
    });
    assert!(refused.count() > 20);
}
