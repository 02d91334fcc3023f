"""Wrong and right answers to each exercise, each with a part of its verdict."""

from tests.course import toy

SUM = "tf.add(a, b,"
SCOPE = """with tf.name_scope("output"):
    w, b = tf.Variable(tf.ones([3, 1]), name="weights"), tf.Variable({}, name="bias")
    {}"""
ISSUED = 'issued = tf.Variable(0, name="issued")\n'
AFTER_X = "with tf.control_dependencies([total]):\n    "
HEAD = "g = tf.gradients(loss, [kernel, bias])\n"
BY_HAND = (
    HEAD + 'tf.group(kernel.assign_sub({0} * g[0]), bias.assign_sub({0} * g[1]), name="head_only")'
)
ON = 'with tf.device("/cpu:{}"):\n    {}\n'
SPREAD = 'tf.add(sines, tf.reduce_sum(tf.cos(x)), name="spread")'
TWO_SPECS = "(input_signature=[tf.TensorSpec({}), tf.TensorSpec([])])\n"
LOOP = "    for _ in range(20):"
FREE = "free_name(name, self.nodes)"
STEP = "        guess = (guess + number / guess) / 2\n"
LOGS = "tf.math.log(tf.nn.softmax(logits))"

ANSWERS = {
    "hypotenuse": [
        ((SUM, "tf.add(a * a, b * b,"), "is 25, and should be 5. Only the square root"),
        ("tf.sqrt(a * a + b * b)", "no node named"),
        ((SUM, "tf.constant(5.0,"), "should be 13"),
        ((SUM, "tf.as_string(a,"), "should be 5"),
        ((SUM, "tf.no_op("), "gives no value"),
        ((SUM, "tf.add(a, tf.compat.v1.placeholder(tf.float32),"), "needs a feed"),
        ((SUM, 'tf.debugging.check_numerics(a / 0, "",'), "fails when it runs"),
        ((SUM, 'tf.sqrt(tf.add(a * a, b * b, name="hypotenuse"),'), 'not at "hypotenuse_1"'),
        ((SUM, "tf.norm([a, b],"), "Solved"),
        ((SUM, "tf.norm(tf.stack([a, b]), ord=1,"), "is 7, and should be 5"),
        ((SUM, "tf.abs(tf.complex(a, b),"), "Solved"),
        ((SUM, "tf.sqrt(a**2 + b**2,"), "Solved"),
    ],
    "confidence": [
        (("logits, axis=1", "tf.nn.softmax(logits), axis=0"), "has the shape [2]"),
        (("logits,", "tf.sigmoid(logits),"), "softmax"),
        ('tf.identity(tf.nn.softmax(logits)[:, 1], name="confidence")', "should be"),
        ('tf.sigmoid(tf.abs(scores[:, 0] - scores[:, 1]), name="confidence")', "Solved"),
        (("logits,", "tf.nn.softmax(logits),"), "Solved"),
    ],
    "joined": [
        ('tf.add(x, total, name="joined")', "takes total:0, x:0"),
        (AFTER_X + 'tf.negative(squares, name="joined")', "takes ^total, squares:0"),
        (AFTER_X + 'tf.reduce_sum(x * 2, name="joined")', "Solved"),
        (AFTER_X + 'tf.function(tf.sin)(x)\n    tf.add(x, x, name="joined")', "Solved"),
        (AFTER_X + 'tf.negative(x, name="joined")', "Solved"),
    ],
    "squash": [
        (
            (', name="below"', ""),
            "needs 2 Exp nodes, and should need one. Ops merge only if they ask",
        ),
        (('1 + tf.exp(x, name="below")', "2.0"), "It is exp(x) /"),
        ('tf.sigmoid(x, name="squash")', "no tf.exp is left"),
        ('tf.divide(tf.exp(x), 1 + tf.exp(x + 0), name="squash")', "the same inputs"),
        ('e = tf.exp(x)\ntf.divide(e, 1 + e, name="squash")', "Solved. One call"),
        (("below", "above"), "Solved. Your calls"),
    ],
    "ticket": [
        (("tf.identity(number,", "tf.add(number, 1,"), "Nothing makes the read wait"),
        (("tf.identity(number,", "tf.add(issued, 1,"), "is 2, and should be 1"),
        (ISSUED + 'tf.add(issued, 1, name="ticket")', "No edge leads from an addition"),
        (ISSUED + 'issued.assign(1, name="ticket")', "from 41 to 1"),
        (ISSUED + 'issued.assign_add(1, name="ticket", read_value=False)', "gives no value"),
        (ISSUED + 'issued.assign_add(1, name="ticket")', "Solved"),
        (ISSUED + 'tf.identity(issued.assign(issued + 1), name="ticket")', "Solved"),
        (ISSUED + 'tf.identity(tf.function(lambda: issued.assign_add(1))(), "ticket")', "Solved"),
        (("tf.identity(number,", "tf.identity(issued,"), "Solved"),
    ],
    "output": [
        (SCOPE.format(0.0, 'tf.matmul(hidden, w, name="score")'), "does not use output/bias"),
        (SCOPE.format(1.0, 'tf.multiply(hidden @ w, b, name="score")'), "hidden @ weights + bias"),
        (SCOPE.format(0.0, 'tf.nn.relu(hidden @ w + b, name="score")'), "hidden @ weights + bias"),
        (SCOPE.format(0.0, "hidden @ w + b"), 'name="score" inside with tf.name_scope("output")'),
        (SCOPE.format(0.0, 'tf.add(hidden @ w, b, "output/score")'), '"output/output/score"'),
        (SCOPE.format(0.0, 'tf.add(tf.matmul(hidden, w, name="score"), b, "score")'), "score_1"),
        (SCOPE.format(0.0, 'pass\ntf.add(hidden @ w, b, "score")'), 'There is "score"'),
        (SCOPE.format([0.0] * 2, 'tf.add(hidden @ w, b, "score")'), "the bias be one number"),
        (SCOPE.format([0.0], 'tf.nn.bias_add(hidden @ w, b, name="score")'), "Solved"),
        (SCOPE.format(0.0, 'tf.add(hidden @ w, b, name="score")'), "Solved"),
    ],
    "curvature": [
        (("(slope,", "(slope * slope,"), "should be 0.2391"),
        (("(slope,", "(2 * tf.cos(t) - height,"), "Solved"),
        (("(slope,", "(tf.gradients(slope, t)[0],"), "Solved"),
    ],
    "entropy": [
        (("log(p)", "log(p + 0.01)"), "It is the sum"),
        (("tf.gradients(entropy, p)[0]", "tf.zeros_like(p)"), "-log p - 1"),
        (("log(p)", "log(tf.maximum(p, 1e-20))"), "Solved"),
        (("log(p)", "log(tf.where(p > 0, p, 1.0))"), "Solved"),
    ],
    "magnitude": [
        ('tf.abs(x, name="magnitude")', "Send x through"),
        (("[one, -other]", "[-one, -other]"), "With x = 2"),
        (("[one, -other]", "[-x, other]"), "does not come from a Switch"),
        (("pred=positive", "pred=x < 0"), "Solved"),
        (("[one, -other]", "[-one, other]"), "Solved"),
    ],
    "collatz": [
        (("number // 2,", "tf.where(number % 2 > 0, number + 1, number // 2),"), "go 6, 3, 10"),
        (("number // 2,", "number,"), "Does its loop end?"),
        (("number // 2,", "tf.where(number % 2 == 0, number // 2, 3 * number + 1),"), "Solved"),
        (
            (
                "number // 2,",
                "tf.cond(number % 2 != 0, lambda: 3 * number + 1, lambda: number // 2),",
            ),
            "Solved",
        ),
    ],
    "energy": [
        (("/cpu:0", "/cpu:1"), "runs on CPU:1"),
        (
            ON.format(1, "rows = tf.reduce_sum(features**2, 1)")
            + ON.format(0, 'tf.reduce_sum(rows / 2, name="energy")'),
            "sends 1,024 bytes",
        ),
        (
            ON.format(1, "half = tf.nn.l2_loss(features)")
            + ON.format(0, 'tf.identity(half, name="energy")'),
            "Solved",
        ),
        (
            ON.format(1, "whole = tf.reduce_sum(features**2)")
            + ON.format(0, 'tf.divide(whole, 2, name="energy")'),
            "Solved. CPU:1 sends 4 bytes. It still receives x:0.",
        ),
    ],
    "spread": [
        (("spread =", 'with tf.device("/cpu:1"):\n    spread ='), "on one device, CPU:1"),
        ('tf.reduce_sum(tf.sin(x + np.pi / 4) * 2**0.5, name="spread")', "keep a Sin and a Cos"),
        (
            ON.format(1, "sines = tf.function(lambda t: tf.reduce_sum(tf.sin(t)))(x)") + SPREAD,
            "Solved",
        ),
        (ON.format(1, "sines = tf.reduce_sum(tf.sin(x))") + SPREAD, "Solved"),
    ],
    "head_only": [
        (("= weights", "= [kernel]"), "only head/kernel"),
        (BY_HAND.format(-0.1), "does not lower the loss"),
        ('tf.identity(loss, name="head_only")', "changes none"),
        (BY_HAND.format(0.1), "Solved"),
        (
            "tf.compat.v1.train.AdamOptimizer().minimize(loss, None, [kernel, bias], "
            'name="head_only")',
            "Solved",
        ),
        (("= weights", "= [kernel, bias]"), "Solved"),
    ],
    "fahrenheit": [
        (("fahrenheit - 32", "(fahrenheit - 32) * 1.8"), "(F - 32) / 1.8"),
        (("fahrenheit - 32", "(fahrenheit - 32) / 1.8", "    share=base,\n", ""), "same weights"),
        (("fahrenheit - 32", "(fahrenheit + 40) * 5 / 9 - 40"), "Solved"),
        (("fahrenheit - 32", "(fahrenheit - 32) / 1.8"), "Solved"),
    ],
    "folded": [
        (("tf.matmul(x, first), second", "x, second"), "It is the product"),
        (
            ("tf.matmul(tf.matmul(x, first), second", 'tf.einsum("ij,jk->ik", x @ first, second'),
            "2 products",
        ),
        (
            ("tf.matmul(tf.matmul(x, first), second", 'tf.einsum("ij,jk->ik", x, first @ second'),
            "Solved",
        ),
        (("tf.matmul(x, first), second", "x, first @ second"), "Solved"),
    ],
    "portable": [
        ('tf.nn.relu(x, name="portable")', "It is log(1 + exp(x))"),
        ('tf.nn.softplus(x, name="portable")', "Solved"),
        ('tf.math.log(1 + tf.exp(x), name="portable")', "Solved"),
    ],
    "one_trace": [
        (("function\n", "function(reduce_retracing=True)\n"), "make 5 traces"),
        (("function\n", "function" + TWO_SPECS.format([2])), "raises TypeError"),
        (("function\n", "function" + TWO_SPECS.format(None), "- amount", "- 0.5"), "should be"),
        (("@tf.function\n", ""), "not a plain function"),
        (("function\n", "function" + TWO_SPECS.format(None)), "Solved"),
        (("function\n", "function" + TWO_SPECS.format([None])), "Solved"),
    ],
    "newton": [
        (("range(20)", "tf.range(2)"), "It is the square root"),
        (("range(20)", "np.arange(20)"), "has no loop"),
        (("range(20)", "tf.range(10)", STEP, STEP * 2), "2 copies of the step"),
        (("range(20)", "tf.range(1)", "guess = number", "guess = tf.sqrt(number)"), "not tf.sqrt"),
        ((LOOP, "    while tf.abs(guess - number / guess) > 1e-5 * guess:"), "Solved"),
        ((LOOP, "    while tf.abs(guess * guess - number) > 1e-5 * number:"), "Solved"),
        (("range(20)", "tf.range(20)"), "Solved"),
    ],
    "discounted": [
        (("0.1", "tf.Variable(0.1)"), 'no variable named "rate"'),
        (("0.1", 'tf.Variable(0.1, name="rate")', "1 - rate", "1 - 0.1"), "With rate = 0.25"),
        (("0.1", 'tf.Variable(0.1, name="rate")', "amount *", "80 *"), "price = 3.5"),
        (("0.1", 'keras.Variable(0.1, name="rate")'), "Solved"),
        (("0.1", 'tf.Variable(0.1, name="rate")'), "Solved"),
    ],
    "strongest": [
        (("argmax(maps,", "argmax(tf.reduce_max(maps, [1, 2]),"), "largest sum"),
        (("argmax(maps,", 'argmax(tf.einsum("bhwc->bc", maps),'), "Solved"),
        (("argmax(maps,", "argmax(tf.reduce_mean(maps, [1, 2]),"), "Solved"),
    ],
    "saliency": [
        (("logits[:, 0]", "logits"), "largest logit"),
        (("logits[:, 0]", "tf.reduce_max(logits)"), "largest logit"),
        (("logits[:, 0]", "tf.reduce_max(tf.abs(logits), axis=1)"), "largest logit"),
        (("logits[:, 0]", "tf.gather(logits, tf.argmax(logits, 1), batch_dims=1)"), "Solved"),
        (("logits[:, 0]", "tf.reduce_max(logits, axis=1)"), "Solved"),
    ],
    "own_buffer": [
        (toy.BUFFER.replace(', "RandomUniform"', ","), "make one node, where tfnb makes two"),
        (toy.BUFFER.replace('"Placeholder", ', '"", '), "make one node, where tfnb makes two"),
        (toy.BUFFER.replace("(name, node) not in self.known", "True"), "two nodes, where tfnb"),
        (
            toy.BUFFER.replace("(name, node) not", "node not").replace("[name, node]", "[node]"),
            "is free",
        ),
        (toy.BUFFER.replace("return self", "return 1 / 0, self"), "raises ZeroDivisionError"),
        (toy.BUFFER.replace(FREE, 'f"{name}{len(self.nodes)}"'), "is free"),
        (toy.BUFFER.replace(FREE, 'f"{name}_1" if name in self.nodes else name'), "one node"),
        (
            toy.BUFFER.replace("[given] = node", "[given] = node; self.known[given, node] = given"),
            "no call had asked",
        ),
        (
            toy.BUFFER.replace("= {}, {}", "= {}, vars(Node.__new__).setdefault(type(self), {})"),
            "A second Buffer",
        ),
        (
            toy.BUFFER.replace(FREE, 'f"{name}#{len(self.nodes)}" if name in self.nodes else name'),
            "Solved",
        ),
        (
            toy.BUFFER.replace("if node.op", "assert isinstance(node, Node)\n        if node.op"),
            "Solved",
        ),
        (toy.BUFFER, "Solved"),
    ],
    "own_import": [
        (toy.IMPORT.replace("name not in input_map", "True"), "your graph has 'new/x'"),
        (
            toy.IMPORT.replace('f"{prefix}/{one}"', "one"),
            "should be Node(op='Sin', inputs=('new/c',)",
        ),
        (toy.IMPORT.replace("{prefix}", "new"), "has 'copy/x', and yours has not"),
        (toy.IMPORT.replace("input_map.get(one, ", "str("), "no such node"),
        (toy.IMPORT.replace("input_map.get", "input_map.setdefault"), "changes the input map"),
        (toy.IMPORT.replace("] = node", "] = fragment[name] = node"), "changes the fragment"),
        (toy.IMPORT + "    live.pop('c')", "has 'c', and yours has not"),
        (toy.IMPORT.replace("node._replace(", "Node(node.op, "), "has no number"),
        (toy.IMPORT.replace("tuple(", "("), "are a generator, and should be a tuple"),
        (toy.IMPORT.replace("tuple(", "list("), "Solved"),
        (toy.IMPORT.replace("if name", "if isinstance(node, Node) and name"), "Solved"),
        (toy.IMPORT, "Solved"),
    ],
    "own_run": [
        (toy.RUN.replace("dict(feeds)", "feeds"), "changes the dict of feeds"),
        (toy.RUN.replace("name not in values", "name not in feeds"), "and nothing twice"),
        (
            toy.RUN.replace("not in values", "not in values or graph[name].op == 'Const'"),
            "'c': 7.0",
        ),
        (toy.RUN.replace("name not in values", "not values.get(name)"), "'x': 0.0"),
        (toy.RUN.replace("name not in values", "not (name in feeds or values.get(name))"), "twice"),
        (toy.RUN.replace('if op == "Const"', "if own"), "Const(0.0)"),
        (toy.RUN.replace("own if", "0.5 if op == 'RandomUniform' else own if"), "draws anew"),
        (toy.RUN.replace("value(fetch)", "value(list(graph)[-1])"), "fetching c"),
        (
            toy.RUN.replace("return value(", "graph['new'] = graph[fetch]\n    return value("),
            "changes the graph",
        ),
        (toy.RUN_EVERY_NODE, "more than the fetch needs"),
        (toy.RUN_IN_ORDER.replace("name in needed and ", ""), "only what it needs"),
        (toy.RUN_BY_MATCH, "Solved"),
        (toy.RUN_IN_ORDER, "Solved"),
        (toy.RUN, "Solved"),
    ],
    "own_gradient": [
        (toy.GRADIENT.replace("if source in gradients", "if False"), "y = Mul(x, x)"),
        (toy.GRADIENT.replace('new("Mul", g, new("Cos", a))', 'new("Cos", a)'), "u = Sin(x)"),
        (toy.GRADIENT.replace('new("Mul", g, new("Sin", a))', 'new("Sin", a)'), "u = Cos(x)"),
        (toy.GRADIENT.replace('new("Mul", g, own)', "own"), "u = Exp(x)"),
        (toy.GRADIENT.replace('new("Neg", g)', 'new("Const", value=-1.0)'), "u = Neg(x)"),
        (toy.GRADIENT.replace('free_name(f"gradient/{op}", graph)', "y"), "which was there"),
        (toy.GRADIENT.replace("get(x)", "get(x, y)"), "should be None"),
        (toy.GRADIENT.replace("get(x)", "get('x')"), "the gradient of w by z"),
        (toy.GRADIENT.replace("gradients.get(x)", "1.0"), "names no node"),
        (toy.GRADIENT.replace("g, own)", 'new("Exp", a), g)'), "Solved"),
        (
            toy.GRADIENT.replace("and node.inputs", "and isinstance(node, Node) and node.inputs"),
            "Solved",
        ),
        (toy.GRADIENT, "Solved"),
    ],
    "deep_layer": [
        ((', "sigmoid"', ""), "is linear"),
        (('16, "sigmoid"', '8, "relu"'), "16 units"),
        (('Dense(16, "sigmoid")', "ReLU()"), "no weights"),
        (('"sigmoid"', '"relu", kernel_initializer="ones"'), "explodes"),
        (('"sigmoid"', '"relu", name="h"'), "no name"),
        (('"sigmoid"', '"relu", kernel_initializer="zeros"'), "default initializer"),
        (('"sigmoid"', '"tanh", kernel_initializer=keras.initializers.Constant(1 / 16)'), "alike"),
        (('"sigmoid"', '"softplus"'), "hardly depends"),
        (('"sigmoid"', '"gelu"'), "Solved"),
        (('"sigmoid"', '"tanh"'), "Solved"),
        (('"sigmoid"', '"relu"'), "Solved"),
    ],
    "rounded": [
        (("tf.round(x)", "x"), "the result is"),
        (("tf.round(x)", "x + tf.stop_gradient(tf.floor(x + 0.5) - x)"), "the result is"),
        (("tf.round(x)", "2 * x + tf.stop_gradient(tf.round(x) - 2 * x)"), "unchanged"),
        (
            ("tf.round(x)", "tf.custom_gradient(lambda t: (tf.round(t), tf.ones_like))(x)"),
            "unchanged",
        ),
        (("tf.round(x)", "tf.grad_pass_through(tf.round)(x)"), "Solved"),
        (("tf.round(x)", "x + tf.stop_gradient(tf.round(x) - x)"), "Solved"),
    ],
    "cross_entropy": [
        (("softmax(logits)", "softmax(logits) + 1e-7"), "in the thousands"),
        ((LOGS, "tf.nn.log_softmax(logits)", 'tf.cast(labels, "int32")', "labels"), "float32"),
        ((LOGS, "tf.stop_gradient(tf.nn.log_softmax(logits))"), "no gradient"),
        ((LOGS, "tf.nn.log_softmax(logits)", ", axis=1", ""), "has the shape"),
        ((LOGS, "logits - tf.reduce_logsumexp(logits, 1, keepdims=True)"), "Solved"),
        ((LOGS, "tf.nn.log_softmax(logits)"), "Solved"),
    ],
}
