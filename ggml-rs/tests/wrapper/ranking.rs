//! Maxima, running sums and computed indices, with awkward values and at awkward sizes.

use ggml_rs::{DType, DeviceKind, Experts, HostTensor, Table};

use crate::array::Array;
use crate::support::{Rng, assert_close, assert_fails, constant, device, evaluate, host, product_tolerance, session};

const INFINITY: f32 = f32::INFINITY;

#[test]
fn maxima_keep_infinities() {
    let largest = evaluate(&mut session(), |g| {
        let x = g.constant([4, 2], &[-INFINITY, -INFINITY, f32::MIN, -INFINITY, 1.0, INFINITY, f32::MAX, 0.0]);
        x.max(1).concat(x.narrow(1, 0..1).maximum(x.narrow(1, 1..2)), 0)
    });
    assert_eq!(largest.unwrap().to_f32(), [-INFINITY, f32::MIN, INFINITY, f32::MAX].repeat(2));
}

#[test]
fn an_index_stays_in_bounds_whatever_the_values() {
    for width in [5, 2000] {
        let rows: Vec<_> = (0..width).map(|row| row as f32).collect();
        let table = Table::new(&device(), HostTensor::from_f32("table", [width, 1], &rows).unwrap()).unwrap();
        let patterns = [[f32::NAN; 3], [-INFINITY; 3], [1.0, f32::NAN, -f32::NAN], [INFINITY, f32::NAN, 0.0]];
        let values: Vec<_> = patterns.iter().flat_map(|pattern| pattern.iter().copied().cycle().take(width)).collect();
        let picked = evaluate(&mut session(), move |g| {
            let x = g.constant([4, width], &values);
            g.look_up(&table, x.argmax(1)).concat(g.look_up(&table, x.top_k(3).1), 0)
        });
        let picked = picked.unwrap().to_f32();
        assert!(picked.len() == 16 && picked.iter().all(|row| rows.contains(row)), "{picked:?}");
    }
}

#[test]
fn ties_give_distinct_positions_and_on_the_cpu_the_first() {
    let positions = evaluate(&mut session(), |g| {
        g.constant([9], &[-0.0, 2.0, 0.0, -1.0, 2.0, 0.0, 0.0, -1.0, 2.0]).top_k(4).1.float()
    });
    let mut positions = positions.unwrap().to_f32();
    if device().kind() == DeviceKind::Cpu {
        assert_eq!(positions, [1.0, 4.0, 8.0, 0.0]);
    }
    positions[..3].sort_by(f32::total_cmp);
    assert!(positions[..3] == [1.0, 4.0, 8.0] && [0.0, 2.0, 5.0, 6.0].contains(&positions[3]), "{positions:?}");
}

#[test]
fn running_sums_and_rankings_along_long_axes() {
    for [rows, width] in [[2, 151_936], [70_001, 3]] {
        // Each row counts up from where it starts, and wraps.
        let x = Array::from_fn(&[rows, width], |at| ((at[0] + at[1]) % width) as f64);
        let ranked = |k| Array::from_fn(&[rows, k], |at| ((2 * width - 1 - at[1] - at[0] % width) % width) as f64);
        let largest = Array::from_fn(&[rows, 3], |at| (width - 1 - at[1] % 2) as f64);
        let expected = ranked(1).concat(&ranked(2), 1).unwrap().concat(&largest, 1).unwrap();
        let actual = evaluate(&mut session(), move |g| {
            let x = constant(g, &x);
            let (values, positions) = x.top_k(2);
            x.argmax(1).float().concat(positions.float(), 1).concat(values, 1).concat(x.max(1), 1)
        });
        assert_close(&actual.unwrap(), &expected, 0.0, [rows, width]);

        let counts = evaluate(&mut session(), move |g| g.constant([1], &[1.0]).expand([rows, width]).cumsum(1));
        assert_close(&counts.unwrap(), &Array::from_fn(&[rows, width], |at| at[1] as f64 + 1.0), 0.0, [rows, width]);
    }
}

#[test]
fn a_maximum_of_more_values_than_a_grid_holds() {
    const COUNT: usize = 34_000_000;
    let ends = evaluate(&mut session(), |g| {
        let x = g.constant([2], &[-1.0, 3.0]).expand([COUNT / 2, 2]).maximum(g.constant([1], &[2.0]));
        x.narrow(0, 0..1).concat(x.narrow(0, COUNT / 2 - 1..COUNT / 2), 0)
    });
    assert_eq!(ends.unwrap().to_f32(), [2.0, 3.0, 2.0, 3.0]);
}

fn check_experts(dtype: DType, shape: [usize; 3], tokens: usize, tolerance: f64) {
    let tensor = host("experts", &Rng(7).array(&shape)).convert(dtype, 1).unwrap();
    let (weights, x) = (crate::host::values(&tensor), Rng(2).array(&[tokens, shape[2]]));
    // Some tokens take one expert twice.
    let expert = move |token: usize, choice: usize| (token * (1 + choice)) % shape[0];
    let expected = Array::from_fn(&[tokens, 2, shape[1]], |at| {
        (0..shape[2]).map(|input| x.at(&[at[0], input]) * weights.at(&[expert(at[0], at[1]), at[2], input])).sum()
    });
    let experts = Experts::new(&device(), tensor).unwrap();
    let actual = evaluate(&mut session(), move |g| {
        let chosen = g.constant_indices((0..2 * tokens).map(|at| expert(at / 2, at % 2) as u32));
        constant(g, &x).linear_experts(&experts, chosen)
    });
    assert_close(&actual.unwrap(), &expected, tolerance, (dtype, shape, tokens));
}

#[test]
fn experts_in_every_type() {
    for &dtype in DType::WRITABLE {
        for tokens in [1, 4, 40] {
            check_experts(dtype, [5, 13, 256], tokens, if dtype == DType::F32 { product_tolerance() } else { 0.03 });
        }
    }
}

#[test]
fn experts_of_many_rows() {
    check_experts(DType::F32, [512, 2, 3], 5000, product_tolerance());
    check_experts(DType::Q8_0, [3, 32, 64], 5000, 0.03);
    assert_fails(Experts::new(&device(), host("experts", &Rng(1).array(&[513, 1, 1]))), "at most 512 experts");
}

#[test]
fn a_computed_index_has_a_bound_and_writes_no_state() {
    let mut session = session();
    assert_fails(evaluate(&mut session, |g| g.input([3, 2]).1.gather(g.input([4]).1.argmax(0))), "may reach 3");
    assert_fails(evaluate(&mut session, |g| g.input([4]).1.top_k(5).0), "5 largest of 4");
    let state = session.state(DType::F32, [4, 1]).unwrap();
    let written = evaluate(&mut session, move |g| g.write_rows(&state, g.input([4]).1.top_k(2).1, g.input([2, 1]).1));
    assert_fails(written, "the indices are computed");
}
