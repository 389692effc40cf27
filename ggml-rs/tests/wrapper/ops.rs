//! Element-wise ops and ops that move values.

use ggml_rs::Tensor;

use crate::array::{Array, gelu, layer_norm, rms_norm, sigmoid, softmax};
use crate::support::{Rng, assert_close, check, constant, evaluate, session, two_threads, weight};

const SHAPES: [&[usize]; 7] = [&[1], &[37], &[5, 1], &[3, 17], &[2, 1, 8], &[2, 3, 2, 5], &[3, 1, 2, 1]];

pub type Unary = (&'static str, for<'g> fn(Tensor<'g>) -> Tensor<'g>, fn(&Array) -> Array);

/// Each is defined, and changes slowly, for any input.
pub const UNARY: &[Unary] = &[
    ("abs", |x| x.abs(), |x| x.map(f64::abs)),
    ("cos", |x| x.cos(), |x| x.map(f64::cos)),
    ("elu", |x| x.elu(), |x| x.map(|x| if x > 0.0 { x } else { x.exp_m1() })),
    ("exp", |x| x.exp(), |x| x.map(f64::exp)),
    ("gelu", |x| x.gelu(), |x| x.map(gelu)),
    ("log", |x| (x.abs() + 0.5).log(), |x| x.map(|x| (x.abs() + 0.5).ln())),
    ("relu", |x| x.relu(), |x| x.map(|x| x.max(0.0))),
    ("sigmoid", |x| x.sigmoid(), |x| x.map(sigmoid)),
    ("silu", |x| x.silu(), |x| x.map(|x| x * sigmoid(x))),
    ("sin", |x| x.sin(), |x| x.map(f64::sin)),
    ("softmax", |x| x.softmax(), |x| x.map_rows(softmax)),
    ("sqrt", |x| (x.abs() + 0.5).sqrt(), |x| x.map(|x| (x.abs() + 0.5).sqrt())),
    ("square", |x| x.square(), |x| x.map(|x| x * x)),
    ("tanh", |x| x.tanh(), |x| x.map(f64::tanh)),
    ("leaky_relu", |x| x.leaky_relu(0.25), |x| x.map(|x| if x > 0.0 { x } else { x / 4.0 })),
    ("clamp", |x| x.clamp(-0.25, 0.5), |x| x.map(|x| x.clamp(-0.25, 0.5))),
    ("rms_norm", |x| x.rms_norm(0.25), |x| x.map_rows(|row| rms_norm(row, 0.25))),
    ("layer_norm", |x| x.layer_norm(0.25), |x| x.map_rows(|row| layer_norm(row, 0.25))),
    ("add a number", |x| x + 1.5, |x| x.map(|x| x + 1.5)),
    ("subtract a number", |x| x - 1.5, |x| x.map(|x| x - 1.5)),
    ("multiply by a number", |x| x * -1.5, |x| x.map(|x| x * -1.5)),
    ("divide by a number", |x| x / 3.0, |x| x.map(|x| x / 3.0)),
    ("neg", |x| -x, |x| x.map(|x| -x)),
    ("copy", |x| x.copy(), Array::clone),
];

pub type Binary = (&'static str, for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>, fn(f64, f64) -> f64);

/// Division is last.
pub const BINARY: &[Binary] = &[
    ("add", |a, b| a + b, |a, b| a + b),
    ("sub", |a, b| a - b, |a, b| a - b),
    ("mul", |a, b| a * b, |a, b| a * b),
    ("div", |a, b| a / b, |a, b| a / b),
];

#[test]
fn unary_ops() {
    for shape in SHAPES {
        let x = Rng(1).array(shape).map(|x| 4.0 * x);
        for &(name, op, reference) in UNARY {
            check((name, shape), [&x], reference(&x), 2e-5, move |[x]| op(x));
        }
        let positive = x.map(f64::abs);
        check(("log", shape), [&positive], positive.map(f64::ln), 1e-5, |[x]| x.log());
        check(("sqrt", shape), [&positive], positive.map(f64::sqrt), 1e-5, |[x]| x.sqrt());
    }
}

#[test]
fn binary_ops_broadcast_both_ways() {
    let pairs: [(&[usize], &[usize]); 6] = [
        (&[3, 17], &[3, 17]),
        (&[2, 3, 2, 5], &[5]),
        (&[1], &[2, 3]),
        (&[3, 1], &[1, 4]),
        (&[2, 1, 3, 1], &[4, 1, 2]),
        (&[3], &[1, 1, 3]),
    ];
    for shapes in pairs {
        let (a, b) = (Rng(1).array(shapes.0), Rng(2).array(shapes.1));
        for &(name, op, reference) in BINARY {
            check((name, shapes), [&a, &b], a.zip(&b, reference), 1e-6, move |[a, b]| op(a, b));
        }
    }
}

#[test]
fn weights_are_operands() {
    let (x, w) = (Rng(1).array(&[3, 3]), Rng(2).array(&[3, 3]));
    let (stored, expected) = (weight(&w), x.zip(&w, |x, w| ((x + w) * w - w) / w).unwrap().concat(&w, 0));
    check("weights", [&x], expected, 1e-5, move |[x]| {
        (((x + &stored) * &stored - &stored) / &stored).concat(&stored, 0)
    });
}

#[test]
fn fused_activations() {
    for shape in SHAPES {
        let (x, y) = (Rng(1).array(shape), Rng(2).array(shape));
        check(("swiglu", shape), [&x, &y], x.zip(&y, |x, y| x * sigmoid(x) * y), 1e-5, |[x, y]| x.swiglu(y));
        let alpha = Rng(3).array(&[x.width()]);
        let snake = x.zip(&alpha, |x, alpha| x + (alpha * x).sin().powi(2) * alpha * 2.0);
        check(("snake", shape), [&x, &alpha], snake, 1e-5, |[x, alpha]| x.snake(alpha, alpha * 2.0));
        let normed = x.map_rows(|row| rms_norm(row, 1e-5));
        for gain in [&y, &alpha, &Rng(4).array(&[1])] {
            check(("gain", shape), [&x, gain], normed.zip(gain, |x, y| x * y), 1e-5, |[x, y]| x.rms_norm(1e-5) * y);
        }
    }
}

#[test]
fn ops_along_each_axis() {
    for shape in SHAPES {
        let x = Rng(1).array(shape);
        for (axis, &size) in shape.iter().enumerate() {
            let (case, back) = ((shape, axis), axis as isize - shape.len() as isize);
            check(("sum", case), [&x], x.sum(axis), 1e-6, move |[x]| x.sum(back));
            check(("pad", case), [&x], x.pad(axis, 2, 1, 0.0), 0.0, move |[x]| x.pad(back, 2, 1));
            check(("narrow", case), [&x], x.narrow(axis, size / 2..size), 0.0, move |[x]| {
                x.narrow(back, size / 2..size)
            });
            check(("transpose", case), [&x], x.transpose(0, axis), 0.0, move |[x]| x.transpose(0, back));
            let y = Rng(2).array(&x.pad(axis, 1, 0, 0.0).unwrap().shape);
            check(("concat", case), [&x, &y], x.concat(&y, axis), 0.0, move |[x, y]| x.concat(y, axis as isize));
        }
        let rows = [shape[0] as u32 - 1, 0, 0];
        check(("gather", shape), [&x], x.gather(&rows), 0.0, move |[x]| x.gather(x.graph().constant_indices(rows)));
    }
}

#[test]
fn changes_of_shape() {
    let x = Rng(1).array(&[2, 3, 4]);
    for shape in [&[24][..], &[6, 4], &[4, 6], &[2, 1, 12], &[2, 3, 2, 2], &[24, 1]] {
        check(("reshape", shape), [&x], x.reshape(shape), 0.0, move |[x]| x.reshape(shape));
    }
    for axes in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        check(("permute", axes), [&x], x.permute(&axes), 0.0, move |[x]| x.permute(axes));
    }
    check("split_last", [&x], x.reshape(&[2, 3, 2, 2]), 0.0, |[x]| x.split_last(2));
    check("merge_last", [&x], x.reshape(&[2, 12]), 0.0, |[x]| x.merge_last());
    check("split", [&x], x.narrow(2, 1..3), 0.0, |[x]| x.split(-1, [1, 2, 1])[1]);
    check("dims", [&x], x.reshape(&[4, 3, 2]), 0.0, |[x]| x.reshape([x.dim(-1), x.dims::<3>()[1], x.dim(0)]));
    let thin = Rng(2).array(&[3, 1]);
    for shape in [&[3, 1][..], &[1, 3, 1], &[3, 5], &[2, 2, 3, 4]] {
        check(("expand", shape), [&thin], thin.expand(shape), 0.0, move |[x]| x.expand(shape));
    }
}

/// CUDA gives some kernels one block for each place on an outer axis, and allows 65,535 of them.
#[test]
fn long_outer_axes() {
    let x = Rng(1).array(&[66_000, 1, 2]);
    let cases: [Unary; 4] = [
        ("pad rows", |x| x.merge_last().pad(0, 1, 2), |x| x.reshape(&[66_000, 2]).unwrap().pad(0, 1, 2, 0.0).unwrap()),
        ("pad columns", |x| x.pad(2, 1, 0), |x| x.pad(2, 1, 0, 0.0).unwrap()),
        ("softmax", |x| x.softmax(), |x| x.map_rows(softmax)),
        ("rms_norm", |x| x.rms_norm(0.25), |x| x.map_rows(|row| rms_norm(row, 0.25))),
    ];
    for (name, op, reference) in cases {
        let (expected, x) = (reference(&x), x.clone());
        assert_close(&evaluate(&mut session(), move |g| op(constant(g, &x))).unwrap(), &expected, 1e-5, name);
    }
}

#[test]
fn two_threads_share_odd_numbers_of_rows() {
    let (mut session, x) = (two_threads(), Rng(1).array(&[5, 3, 7]));
    let joined = UNARY.iter().fold(x.clone(), |all, (.., reference)| all.concat(&reference(&x), 0).unwrap());
    let expected = joined.pad(1, 1, 1, 0.0).unwrap().transpose(1, 2).unwrap();
    let actual = evaluate(&mut session, move |g| {
        let x = constant(g, &x);
        UNARY.iter().fold(x, |all, (_, op, _)| all.concat(op(x), 0)).pad(1, 1, 1).transpose(1, 2)
    });
    assert_close(&actual.unwrap(), &expected, 2e-5, "two threads");
}

/// Vulkan fuses the two, and then reads the activation from memory that it never wrote.
#[test]
fn an_activation_times_itself() {
    let x = Rng(1).array(&[3, 8]);
    let expected = x.map(|x| (x * sigmoid(x)).powi(2));
    let actual = evaluate(&mut session(), move |g| {
        let activation = constant(g, &x).silu();
        activation * activation
    });
    assert_close(&actual.unwrap(), &expected, 2e-5, "silu squared");
}
