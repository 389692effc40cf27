//! Attention and rotary positions.

use ggml_rs::{AttendOptions, DType, Pairing, Rope, Session};

use crate::array::{Array, Rotation};
use crate::support::{
    Layout, Rng, assert_close, check, constant, evaluate, product_tolerance, session, two_threads, visible, weight,
};

pub fn rope_of(rotation: &Rotation) -> Rope {
    let mut rope = Rope::new(rotation.base as f32);
    rope.pairing = if rotation.halves { Pairing::Halves } else { Pairing::Neighbours };
    (rope.dims, rope.position_scale) = (Some(rotation.dims), rotation.position_scale as f32);
    rope.divisors = rotation.divisors.clone().map(|data| weight(&Array { shape: vec![data.len()], data }));
    rope.gain = rotation.gain as f32;
    rope
}

#[test]
fn rope_in_both_pairings() {
    let positions = [0, 41, 7];
    for shape in [&[3, 2, 8][..], &[3, 1, 6], &[2, 3, 3, 4]] {
        let x = Rng(1).array(shape);
        let plain =
            Rotation { base: 1e4, halves: true, dims: x.width(), position_scale: 1.0, divisors: None, gain: 1.0 };
        check(shape, [&x], x.rope(&positions, &plain), 1e-4, move |[x]| {
            x.rope(x.graph().constant_indices(positions), &Rope::new(1e4))
        });
        for (halves, dims) in [(true, x.width()), (false, x.width()), (true, 4), (false, 2)] {
            let divisors = Some((0..dims / 2).map(|pair| 1.5 + pair as f64).collect());
            let rotation = Rotation { base: 100.0, halves, dims, position_scale: 0.5, divisors, gain: 1.25 };
            let rope = rope_of(&rotation);
            check((shape, &rotation), [&x], x.rope(&positions, &rotation), 1e-4, move |[x]| {
                x.rope(x.graph().constant_indices(positions), &rope)
            });
        }
    }
}

/// ggml reads a divisor for every pair of the head, even for those that do not rotate.
#[test]
fn rope_of_a_small_part_reads_no_divisor_past_the_end() {
    let rotation =
        Rotation { base: 1e4, halves: true, dims: 2, position_scale: 1.0, divisors: Some(vec![2.0]), gain: 1.0 };
    let rope = rope_of(&rotation);
    let actual = evaluate(&mut session(), move |g| {
        g.constant([1], &[1.0]).expand([1, 1, 1 << 23]).rope(g.constant_indices([3]), &rope).narrow(2, 0..4)
    });
    let expected = Array::from_fn(&[1, 1, 4], |_| 1.0).rope(&[3], &rotation).unwrap();
    assert_close(&actual.unwrap(), &expected, 1e-5, "partial rotation");
}

/// `sizes` are the batch, queries, keys, heads, key heads and head size. A batch of zero has no axis.
fn check_attention(session: &mut Session, sizes: [usize; 6], layouts: &[[Layout; 3]]) {
    let [batch, queries, keys, heads, kv_heads, width] = sizes;
    let (mut rng, from) = (Rng(1), usize::from(batch == 0));
    let q = rng.array(&[batch, queries, heads, width][from..]);
    let [k, v] = [(); 2].map(|()| rng.array(&[batch, keys, kv_heads, width][from..]));
    for mask in [None, Some(rng.mask([1, queries, keys])), Some(rng.mask([batch.max(1), queries, keys]))] {
        let expected = q.attend(&k, &v, mask.as_ref(), 0.5).unwrap();
        let mask_shape = mask.as_ref().map(|mask| [mask.shape[0], queries, keys]);
        for layout in layouts {
            let placed = [(0, &q), (1, &k), (2, &v)].map(|(at, x)| layout[at].place(session, x));
            let plan = session.plan((), move |g, ()| {
                let [q, k, v] = placed.each_ref().map(|operand| operand.tensor(g));
                let (input, mask) = mask_shape.map(|shape| g.mask(shape)).unzip();
                let y = q.attend(k, v, mask, 0.5);
                (input, y.shape(), y.output())
            });
            let mut plan = plan.unwrap();
            let out =
                plan.run(session, (), |feed, io| io.0.iter().zip(&mask).for_each(|(&i, m)| feed.set(i, &visible(m))));
            let out = out.unwrap();
            let tolerance = if layout[2].is_f16() { 5e-3 } else { product_tolerance() };
            let actual = Array::from_f32(&out.io.1, out.get(out.io.2).unwrap());
            assert_close(&actual, &expected, tolerance, (sizes, mask_shape, layout));
        }
    }
}

const DENSE: [[Layout; 3]; 2] = [[Layout::ALL[0]; 3], [Layout::ALL[0], Layout::ALL[5], Layout::ALL[5]]];

#[test]
fn attention_in_every_layout() {
    let all = Layout::ALL;
    let layouts: Vec<_> =
        (0..9).flat_map(|at| [[all[at]; 3], [all[at], all[(at + 2) % 9], all[(at + 5) % 9]]]).collect();
    for width in [1, 3, 8, 20, 64] {
        for [batch, queries, keys, heads, kv_heads] in
            [[0, 1, 1, 1, 1], [0, 3, 5, 4, 2], [2, 1, 7, 3, 1], [2, 4, 3, 2, 2]]
        {
            check_attention(&mut session(), [batch, queries, keys, heads, kv_heads, width], &layouts);
        }
    }
}

/// The CPU has other kernels for 64 queries and more, and for one query on 512 keys and more.
#[test]
fn attention_over_long_sequences() {
    for width in [5, 24, 64] {
        for [batch, queries, keys] in [[2, 67, 70], [0, 1, 515], [0, 1, 1030], [2, 2, 1030]] {
            check_attention(&mut session(), [batch, queries, keys, 4, 2, width], &DENSE);
        }
    }
    check_attention(&mut session(), [0, 64, 1030, 1, 1, 8], &DENSE);
}

#[test]
fn attention_on_two_threads() {
    for sizes in [
        [0, 1, 515, 3, 1, 8],
        [0, 65, 9, 3, 3, 5],
        [2, 3, 4, 2, 1, 16],
        [0, 1, 70, 9, 3, 64],
        [0, 1, 33, 14, 2, 48],
        [0, 1, 2, 1, 1, 16],
    ] {
        check_attention(&mut two_threads(), sizes, &DENSE);
    }
}

/// One of ggml's CPU kernels sums F16 values in F16, where 2048 + 1 is 2048 and 65504 is the largest.
#[test]
fn a_long_f16_cache_is_summed_in_f32() {
    const KEYS: usize = 8192;
    for (queries, width) in [(1, 8), (1, 16), (63, 16), (64, 16)] {
        let row = Array::from_f32(&[1, 1, width], &[1.0, -1.0, 0.75, 3.0, 100.0, -500.0, 0.0, 9.0].repeat(width / 8));
        let (mut session, expected) = (session(), row.clone());
        let cache = session.state(DType::F16, [KEYS, 1, width]).unwrap();
        let mean = evaluate(&mut session, move |g| {
            let kv =
                g.write_rows(&cache, g.constant_indices(0..KEYS as u32), constant(g, &row).expand([KEYS, 1, width]));
            g.constant([queries, 1, width], &vec![0.0; queries * width]).attend(kv, kv, None, 1.0).narrow(0, 0..1)
        });
        assert_close(&mean.unwrap(), &expected, product_tolerance().clamp(1e-4, 1e-3), (queries, width));
    }
}

#[test]
fn decoding_through_a_cache_equals_causal_attention() {
    const STEPS: usize = 11;
    let mut session = session();
    let x = Rng(1).array(&[STEPS, 2, 8]);
    let causal = Array::from_fn(&[1, STEPS, STEPS], |i| f64::from(i[2] <= i[1]));
    let expected = x.attend(&x, &x, Some(&causal), 0.5).unwrap();
    let cache = session.state(DType::F16, [12, 2, 8]).unwrap();
    let plan = session.plan(12, move |g, span| {
        let ((token, x), (row, rows), (seen, mask)) = (g.input([1, 2, 8]), g.indices(1, 12), g.mask([1, 1, span]));
        let kv = g.write_rows(&cache, rows, x).narrow(0, 0..span);
        (token, row, seen, x.attend(kv, kv, Some(mask), 0.5).output())
    });
    let mut plan = plan.unwrap();
    for step in 0..STEPS {
        let span = (step + 1).next_multiple_of(4);
        let out = plan.run(&mut session, span, |feed, &(token, row, seen, _)| {
            feed.set(token, &x.narrow(0, step..step + 1).unwrap().to_f32());
            feed.set(row, &[step as u32]);
            feed.set(seen, &(0..span).map(|key| key <= step).collect::<Vec<_>>());
        });
        let out = out.unwrap();
        let actual = Array::from_f32(&[1, 2, 8], out.get(out.io.3).unwrap());
        assert_close(&actual, &expected.narrow(0, step..step + 1).unwrap(), 5e-3, step);
    }
    assert_eq!((plan.stats().builds, plan.stats().growths), (3, 0));
}

#[test]
fn attention_with_a_bias_a_soft_cap_or_sinks() {
    const BATCH: usize = 2;
    const HEADS: usize = 4;
    let mut session = session();
    for ([queries, keys, size], choice) in [[1, 256, 128], [3, 9, 64], [70, 75, 32], [2, 5, 6]]
        .into_iter()
        .flat_map(|sizes| (1..16).map(move |choice| (sizes, choice)))
    {
        let [has_bias, has_cap, has_sinks, has_one_mask_row] = [1, 2, 4, 8].map(|bit| choice & bit != 0);
        let mut rng = Rng(choice);
        let (q, bias, sinks) =
            (rng.array(&[BATCH, queries, HEADS, size]), rng.array(&[HEADS, 1, keys]), rng.array(&[HEADS]));
        let [k, v] = [(); 2].map(|()| rng.array(&[BATCH, keys, 2, size]));
        let mask_shape = [BATCH, if has_one_mask_row { 1 } else { queries }, keys];
        let (mask, sinks) = (rng.mask(mask_shape), sinks.map(|sink| 4.0 * sink));

        let weights = Array::from_fn(&[BATCH, queries, HEADS, keys], |at| {
            let &[sequence, query, head, key] = at else { unreachable!() };
            let score = (0..size)
                .map(|at| q.at(&[sequence, query, head, at]) * k.at(&[sequence, key, head / 2, at]) / 2.0)
                .sum::<f64>();
            let score = if has_cap { 1.5 * (score / 1.5).tanh() } else { score };
            (score + if has_bias { bias.at(&[head, 0, key]) } else { 0.0 }).exp()
                * mask.at(&[sequence, query % mask_shape[1], key])
        });
        let totals = weights.sum(3).unwrap();
        let expected = Array::from_fn(&q.shape, |at| {
            let &[sequence, query, head, at] = at else { unreachable!() };
            let sum: f64 = (0..keys)
                .map(|key| weights.at(&[sequence, query, head, key]) * v.at(&[sequence, key, head / 2, at]))
                .sum();
            sum / (totals.at(&[sequence, query, head, 0]) + if has_sinks { sinks.at(&[head]).exp() } else { 0.0 })
        });

        let [k, v] = [k, v].map(|x| Layout::ALL[5].place(&mut session, &x));
        let plan = session.plan((), move |g, ()| {
            let (input, mask) = g.mask(mask_shape);
            let backwards = g.constant([keys], &Vec::from_iter((0..keys).map(|key| -(key as f32))));
            let mask = if has_sinks { mask.in_order(backwards) } else { mask };
            let options = AttendOptions::new(0.5).mask(mask).soft_cap(has_cap.then_some(1.5));
            let options =
                options.bias(has_bias.then(|| constant(g, &bias))).sinks(has_sinks.then(|| constant(g, &sinks)));
            (input, constant(g, &q).attend_with(k.tensor(g), v.tensor(g), options).output())
        });
        let mut plan = plan.unwrap();
        let out = plan.run(&mut session, (), |feed, io| feed.set(io.0, &visible(&mask))).unwrap();
        let actual = Array::from_f32(&expected.shape, out.get(out.io.1).unwrap());
        assert_close(&actual, &expected, product_tolerance(), (queries, keys, size, choice));
    }
}

/// Metal reads each head as if it had a multiple of 64 values. These end where a page does, as the emulator then faults.
#[test]
fn attention_reads_no_value_past_the_last() {
    let mut session = session();
    for (size, dtype) in [(32, Some(DType::F32)), (96, Some(DType::F16)), (32, None)] {
        let state = dtype.map(|dtype| session.state(dtype, [256, 1, size]).unwrap());
        let mixed = evaluate(&mut session, move |g| {
            let filled = |rows, value| g.constant([1], &[value]).expand([rows, 1, size]);
            let write = |state| g.write_rows(state, g.constant_indices(0..256), filled(256, 2.0));
            let values = state.as_ref().map_or_else(|| filled(256, 2.0), write);
            filled(24, 0.0).attend(values, values, None, 1.0)
        });
        assert_close(&mixed.unwrap(), &Array::from_fn(&[24, 1, size], |_| 2.0), 1e-3, (size, dtype));
    }
}
