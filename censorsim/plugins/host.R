# Serves the requests of r_host.py for one user function. It needs only base R.
# It defines nothing in the global environment, which is the user's, and looks names up in base R
# first, so that a user's global `diff` or `c` cannot mask a function that it calls.
local(envir = new.env(parent = .BaseNamespaceEnv), {
  pipe_paths <- paste0("/dev/fd/", strsplit(Sys.getenv("CENSORSIM_R_PIPES"), " ")[[1]])
  Sys.unsetenv(c("CENSORSIM_R_HOST", "CENSORSIM_R_PIPES"))
  target <- NULL

  # The message format of r_serialization.py -----------------------------------------------------

  read_value <- function(input) {
    header <- readBin(input, "integer", 2)
    if (length(header) < 2) quit(save = "no")
    size <- header[2]
    switch(header[1] + 1,
      NULL,
      readBin(input, "double", size),
      readBin(input, "logical", size),
      {
        texts <- readBin(readBin(input, "raw", readBin(input, "integer")), "character", size)
        Encoding(texts) <- "UTF-8"
        texts
      },
      {
        labels <- read_value(input)
        `names<-`(lapply(seq_len(size), function(index) read_value(input)), labels)
      }
    )
  }

  # A factor is written as text, and an object without data, such as a function, as its class.
  write_value <- function(value, output) {
    if (is.null(value)) {
      writeBin(c(0L, 0L), output)
    } else if (is.list(value)) {
      value <- unclass(value)
      writeBin(c(4L, length(value)), output)
      write_value(if (length(value)) names(value) else character(), output)
      for (item in value) write_value(item, output)
    } else if (is.character(value) || is.factor(value) || !is.atomic(value)) {
      texts <- if (is.atomic(value)) as.character(value) else class(value)
      bytes <- writeBin(enc2utf8(texts), raw(), useBytes = TRUE)
      writeBin(c(3L, length(texts), length(bytes)), output)
      writeBin(bytes, output)
    } else {
      numbers <- as.double(value)
      writeBin(c(1L, length(numbers)), output)
      writeBin(numbers, output)
    }
  }

  # A connection is open for one message only, so `closeAllConnections()` in the user's code cannot
  # close it. Messages alternate between the two sides, so closing discards no buffered input.
  open_file <- file # Without the tracking that `track_files` adds.

  receive <- function() {
    input <- open_file(pipe_paths[1], "rb", raw = TRUE)
    on.exit(close.connection(input))
    read_value(input)
  }

  send <- function(value) {
    output <- open_file(pipe_paths[2], "wb", raw = TRUE)
    on.exit(close.connection(output))
    write_value(value, output)
  }

  # Reporting the files that the code uses -------------------------------------------------------

  initial_directory <- getwd()
  host_pid <- Sys.getpid()
  libraries <- paste0(c(.libPaths(), R.home(), tempdir()), "/")
  reported_events <- new.env()

  # Sends each event once for a request, and waits until Python has fingerprinted the files.
  report_files <- function(event, paths) {
    if (!is.character(paths) || Sys.getpid() != host_pid) return()
    paths <- path.expand(paths[!is.na(paths) & nzchar(paths)])
    is_relative <- !startsWith(paths, "/") & !identical(getwd(), initial_directory)
    paths[is_relative] <- file.path(getwd(), paths[is_relative])
    for (directory in libraries) paths <- paths[!startsWith(paths, directory)]
    key <- substr(paste(event, paths, collapse = " "), 1, 2000)
    if (length(paths) && is.null(reported_events[[key]])) {
      reported_events[[key]] <- TRUE
      send(list(event = event, names = paths))
      receive()
    }
  }

  report_open <- function(path, mode) {
    is_read <- mode %in% c("r", "rt", "rb")
    report_files(if (is_read) "read" else if (grepl("^[wa]", mode)) "write" else "touch", path)
  }

  # Inserts `step` at the start of the base function `name`. `trace` would take half a second.
  prepend_step <- function(name, step) {
    original <- get(name, baseenv())
    body(original, envir = environment(original)) <- call("{", step, body(original))
    unlockBinding(name, baseenv())
    assign(name, original, baseenv())
  }

  track_files <- function(source_directory) {
    for (name in c("file", "gzfile", "bzfile", "xzfile")) {
      prepend_step(name, bquote(.(report_open)(description, open)))
    }
    prepend_step("dyn.load", bquote(.(report_files)("read", x)))
    prepend_step("file.rename", bquote(.(report_files)("write", c(from, to))))
    # `source` looks in the directory of the user's file first.
    resolve_source <- function(file) {
      is_local <- is.character(file) && file.exists(file.path(source_directory, file))
      if (is_local) file.path(source_directory, file) else file
    }
    prepend_step("source", bquote(if (!missing(file)) file <- .(resolve_source)(file)))
  }

  # A package from outside the libraries is reported by its DESCRIPTION file instead.
  list_loaded_packages <- function() {
    packages <- setdiff(loadedNamespaces(), "base")
    directories <- vapply(packages, getNamespaceInfo, "", "path")
    is_elsewhere <- !paste0(dirname(directories), "/") %in% libraries
    report_files("read", file.path(directories[is_elsewhere], "DESCRIPTION"))
    c("base", packages[!is_elsewhere])
  }

  # Calling the user's function ------------------------------------------------------------------

  first_warning <- ""
  last_warning <- ""
  calls <- list()

  handle_warning <- function(warning) {
    last_warning <<- paste0(conditionMessage(warning), " ")
    if (!nzchar(first_warning)) first_warning <<- last_warning
    # Under `options(warn = 2)` R turns the warning into an error, which the code may catch.
    if (getOption("warn") < 2) tryInvokeRestart("muffleWarning")
  }

  # R gives these errors no class, so they are recognised by their messages, by gettext domain.
  transient_templates <- list(
    R = c(
      "cannot open the connection", "cannot open the connection to '%s'", "cannot open file '%s'",
      "cannot open file '%s': %s", "cannot open compressed file '%s', probable reason '%s'",
      "error reading from connection", "error writing to connection",
      "cannot change working directory", "unable to load shared object '%s':\n  %s",
      "cannot allocate vector of size %0.1f Gb", "cannot allocate vector of size %0.1f Mb",
      "cannot allocate vector of size %0.f Kb", "cannot allocate memory block of size %0.f Tb",
      "vector memory exhausted (limit reached?)", "cons memory exhausted (limit reached?)",
      "memory exhausted (limit reached?)",
      "vector memory limit of %0.1f %s reached, see mem.maxVSize()",
      "'R_Calloc' could not allocate memory (%.0f of %u bytes)",
      "'R_Calloc' could not allocate memory (%llu of %llu bytes)"
    ),
    `R-base` = "there is no package called %s",
    `R-data.table` = "File '%s' does not exist or is non-readable. getwd()=='%s'"
  )

  # Whether `message` contains the literal parts of one of `templates`, in R's current language.
  matches_template <- function(message, templates, domain) {
    literals <- strsplit(gettext(templates, domain = domain), "%[0-9$.]*l*[sfu]")
    any(vapply(literals, function(parts) {
      all(vapply(parts, grepl, NA, message, fixed = TRUE, useBytes = TRUE))
    }, NA))
  }

  is_transient_error <- function(error, message) {
    inherits(error, c("packageNotFoundError", "std::bad_alloc")) ||
      grepl("cannot (open|allocate)", message, useBytes = TRUE) || # As packages word it too.
      any(mapply(matches_template, message, transient_templates, names(transient_templates)))
  }

  # Returns the message of `error`, the calls from the user's function on, and `is_transient`.
  describe_error <- function(error) {
    message <- paste(conditionMessage(error), collapse = " ")
    texts <- vapply(calls, function(call) substr(deparse(call, nlines = 1), 1, 200), "")
    locations <- vapply(calls, function(call) {
      source <- attr(call, "srcref")
      file <- attr(source, "srcfile")$filename
      if (is.null(file)) "" else sprintf(" at %s#%d", basename(file), source[1])
    }, "")
    # The handlers' calls are omitted, except the first, which has the location of the error.
    is_handler <- grepl("^(\\.handleSimpleError|h\\(simpleError|\\(function \\(error)", texts)
    texts[is_handler] <- "the error"
    is_user_call <- seq_along(texts) >= match(TRUE, startsWith(texts, "target("), 1)
    is_user_call <- is_user_call & (!is_handler | nzchar(locations))
    # The warning that precedes this error names the file.
    needs_warning <- matches_template(message, "cannot open the connection", "R")
    list(
      message = if (needs_warning) paste(last_warning, message) else message,
      calls = paste0(texts, locations)[is_user_call],
      is_transient = is_transient_error(error, message)
    )
  }

  # Returns the value of `expression`, or a description of its error with the class "failure".
  try_evaluate <- function(expression) {
    first_warning <<- last_warning <<- ""
    calls <<- list()
    tryCatch(
      withCallingHandlers(
        expression,
        warning = handle_warning, error = function(error) calls <<- sys.calls()
      ),
      error = function(error) structure(describe_error(error), class = "failure")
    )
  }

  # Converts a vector, a list or a one-dimensional table to a vector, and keeps its names.
  as_numbers <- function(value, key) {
    if (is.data.frame(value) || inherits(value, "Matrix")) value <- as.matrix(value)
    if (is.matrix(value)) {
      if (min(dim(value)) > 1) stop(key, " is a matrix, but one value for each term is needed")
      is_column <- ncol(value) == 1 && (nrow(value) > 1 || !is.null(rownames(value)))
      value <- `names<-`(c(value), if (is_column) rownames(value) else colnames(value))
    }
    if (is.list(value)) value <- unlist(lapply(value, unname))
    if (!is.numeric(value) && !is.logical(value)) stop(key, " must be numbers")
    value
  }

  # Returns a function from a replicate's index to its data frame, with `...` as attributes.
  make_frame_getter <- function(variables, rows, ...) {
    delayedAssign("matrices", lapply(variables, `dim<-`, c(rows, length(variables[[1]]) / rows)))
    frame_attributes <- list(
      names = names(variables), class = "data.frame", row.names = c(NA, -rows), ...
    )
    function(index) {
      columns <- vector("list", length(matrices))
      for (column in seq_along(columns)) columns[[column]] <- matrices[[column]][, index]
      `attributes<-`(columns, frame_attributes)
    }
  }

  curve_keys <- c("f", "f_se", "f_lower", "f_upper")

  # Splits the curves under `key` into one part for each column, which has its name as `label`.
  split_curves <- function(value, key) {
    if (is.matrix(value)) value <- asplit(value, 2)
    columns <- if (is.list(value)) value else list(value)
    labels <- if (is.null(names(columns))) character(length(columns)) else names(columns)
    parts <- Map(function(column, label) {
      if (!is.numeric(column)) stop(key, " must be numbers")
      structure(as.double(column), label = label)
    }, columns, labels)
    `names<-`(parts, rep(key, length(parts)))
  }

  # Calls a fit's `survival` at the rows of `frame`, and returns its matrix as a vector.
  call_survival <- function(survival, frame, times) {
    values <- survival(frame, times)
    if (is.data.frame(values)) values <- as.matrix(values)
    if (!is.numeric(values)) stop("survival's result must be numbers")
    expected <- c(nrow(frame), length(times))
    shape <- if (is.null(dim(values))) length(values) else dim(values)
    is_vector <- min(expected) == 1 && identical(shape, max(expected))
    if (!is_vector && !identical(unname(shape), expected)) {
      stop(
        "survival's result has shape (", toString(shape), "), but (", toString(expected),
        ") is needed: a row for each row of the data, and a column for each time"
      )
    }
    as.double(values)
  }

  # Returns a part for each set of points in `request`, from a fit's `risk` or `survival`.
  call_scored_function <- function(value, key, request, index) {
    if (!is.function(value)) {
      stop(key, " must be a function of a data frame", if (key == "survival") " and the times")
    }
    is_requested <- if (key == "risk") request$scores_risk else !is.null(request$times)
    if (!is_requested || !length(request$points)) return(list(.functions = `names<-`(1, key)))
    parts <- lapply(request$points, function(get_frame) {
      if (key == "survival") return(call_survival(value, get_frame(index), request$times))
      unname(as_numbers(value(get_frame(index)), "risk's result"))
    })
    `names<-`(parts, rep(key, length(parts)))
  }

  # Converts a fit's result to named numeric vectors, with one `predict` for each set of points.
  convert_result <- function(result, points, index, request) {
    keys <- names(result)
    if (!is.list(result) || is.null(keys) || !is.null(result[["coefficients"]])) {
      stop("fit returned ", class(result)[1], ", not a list such as list(coef = ...)")
    }
    if (inherits(result, "data.frame") && is.character(terms <- attr(result, "row.names"))) {
      result <- lapply(result, `names<-`, terms) # A column has lost its terms' names.
    }
    parts <- list()
    for (key in keys) {
      value <- result[[key]]
      if (key == "predict" && !is.null(value)) {
        if (!is.function(value)) stop("predict must be a function of a data frame")
        for (get_frame in points) {
          predicted <- as_numbers(value(get_frame(index)), "predict's result")
          parts <- c(parts, list(predict = unname(predicted)))
        }
      } else if ((key == "risk" || key == "survival") && !is.null(value)) {
        parts <- c(parts, call_scored_function(value, key, request, index))
      } else if (startsWith(key, "f") && key %in% curve_keys && length(value)) {
        parts <- c(parts, split_curves(value, key))
      } else if (length(value)) {
        is_vector <- is.double(value) && is.null(dim(value))
        parts[[key]] <- if (is_vector) value else as_numbers(value, key)
      }
    }
    parts
  }

  # The first element of `.Random.seed` selects the generator. Restoring it undoes an `RNGkind()` in
  # an earlier call, and keeps one at the top level of the user's file.
  global_environment <- globalenv()
  initial_rng_state <- NULL

  seed_generator <- function(seed) {
    global_environment$.Random.seed <- initial_rng_state
    set.seed(seed)
  }

  load_file <- function(path, name, min_version) {
    if (getRversion() < min_version) return(list(unsupported_version = format(getRversion())))
    track_files(dirname(path))
    assign("ofile", path, sys.frame(1)) # Where a sourced file looks for its own path.
    if (!l10n_info()$`UTF-8`) suppressWarnings(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
    loaded <- try_evaluate(suppressPackageStartupMessages(source(path, keep.source = TRUE)))
    if (inherits(loaded, "failure")) return(loaded)
    set.seed(1)
    initial_rng_state <<- global_environment$.Random.seed
    target <<- get0(name, globalenv(), "function", inherits = FALSE)
    list(found = !is.null(target), functions = as.character(utils::lsf.str(globalenv())))
  }

  get_cpu_time <- function() sum(unclass(proc.time())[-3])

  # The first argument is named, or an option `d` would be taken for a short form of `data`.
  build_call <- function(first, others) {
    name <- setdiff(names(formals(target))[1], "...")
    as.call(c(quote(target), `names<-`(list(first), if (length(name)) name), others))
  }

  # Fits one replicate for each seed. The results are concatenated, for `RHost.split_results`.
  fit <- function(points, response, seeds, options, confidence, scored_sets, scores_risk, times) {
    count <- length(seeds)
    results <- vector("list", count)
    errors <- list()
    warnings <- character(count)
    cpu_times <- c(get_cpu_time(), numeric(count))
    rows <- lapply(points, function(point_set) as.integer(point_set$rows))
    columns <- c(points[[1]]$variables, response)
    get_frame <- make_frame_getter(columns, rows[[1]], confidence = confidence)
    points <- Map(make_frame_getter, lapply(points, `[[`, "variables"), rows)
    request <- list(points = points[scored_sets], scores_risk = scores_risk, times = times)
    call <- build_call(quote(data), options)
    index <- 0
    fit_remaining <- function() {
      while (index < count) {
        index <<- index + 1
        first_warning <<- ""
        data <- get_frame(index)
        seed_generator(seeds[index])
        results[[index]] <<- convert_result(eval(call), points, index, request)
        warnings[index] <<- first_warning
        cpu_times[index + 1] <<- get_cpu_time()
      }
    }
    # Handlers take longer to set up than many a fit, so one attempt lasts until a fit fails.
    while (index < count) {
      error <- try_evaluate(fit_remaining())
      if (!is.null(error)) {
        errors[[sprintf("%d", index)]] <- error
        cpu_times[index + 1] <- get_cpu_time()
      }
    }
    parts <- unlist(results, recursive = FALSE)
    labels <- lapply(parts, names)
    is_curve <- names(parts) %in% curve_keys
    labels[is_curve] <- lapply(parts[is_curve], attr, "label")
    list(
      counts = lengths(results), keys = as.character(names(parts)), sizes = lengths(parts),
      values = as.double(unlist(parts, use.names = FALSE)), name_counts = lengths(labels),
      names = as.character(unlist(labels, use.names = FALSE)),
      errors = errors, warnings = warnings, seconds = diff(cpu_times)
    )
  }

  # Calls the data function once for each seed.
  draw <- function(n, seeds, factors) {
    call <- build_call(n, factors)
    try_evaluate(list(data_sets = lapply(seeds, function(seed) {
      seed_generator(seed)
      result <- eval(call)
      if (!is.list(result)) return(NULL)
      for (key in c("x", "auxiliary")) {
        if (is.matrix(result[[key]])) result[[key]] <- as.data.frame(result[[key]])
      }
      groups <- list(result, result[["x"]], result[["auxiliary"]])
      for (key in c("t", "f")) {
        value <- result[[key]]
        if (is.matrix(value) && ncol(value) > 1) {
          if (is.null(colnames(value))) stop("the matrix ", key, " needs column names")
          result[[key]] <- value <- as.data.frame(value)
        }
        if (is.list(value)) groups <- c(groups, list(value))
      }
      for (labels in lapply(groups, names)) {
        if (index <- anyDuplicated(labels)) stop("the name '", labels[index], "' is used twice")
      }
      result
    })))
  }

  requests <- list(load = load_file, fit = fit, draw = draw)
  namespace_count <- 0
  repeat {
    message <- receive()
    reported_events <- new.env()
    result <- do.call(requests[[message$request]], message$data)
    has_new_packages <- length(loadedNamespaces()) != namespace_count
    packages <- if (has_new_packages) list_loaded_packages() else character()
    namespace_count <- length(loadedNamespaces())
    send(list(result = result, packages = packages))
  }
})
