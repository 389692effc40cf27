//! Time by op.

use ggml_rs::Profile;

use crate::support::session;

#[test]
fn a_profile_counts_the_ops_that_ran_inside_it_and_changes_no_result() {
    let mut session = session();
    let plan = session
        .plan((), |g, ()| g.constant([2, 2], &[1.0, 4.0, 9.0, 16.0]).sqrt().reshape([4]).square().sqrt().output());
    let mut plan = plan.unwrap();
    let mut run = || {
        let out = plan.run(&mut session, (), |_, _| {}).unwrap();
        let is_close = |(actual, expected): (&f32, f32)| (actual - expected).abs() < 1e-5;
        assert!(out.get(*out.io).unwrap().iter().zip([1.0, 2.0, 3.0, 4.0]).all(is_close));
    };
    run();
    let (inner, outer) = Profile::record(|| {
        run();
        Profile::record(&mut run).1
    });
    run();

    let calls = |profile: &Profile| {
        let mut calls: Vec<_> = profile.ops().into_iter().map(|(name, calls, _)| (name.to_owned(), calls)).collect();
        calls.sort();
        calls
    };
    assert_eq!(calls(&inner), [("sqr".into(), 1), ("sqrt".into(), 2)]);
    assert_eq!(calls(&outer), [("sqr".into(), 2), ("sqrt".into(), 4)]);
    let table = outer.to_string();
    assert!(table.starts_with("op ") && table.lines().count() == 3 && table.ends_with('%'), "{table}");
}
